-- A store as format 1 wrote it. Never edit this: every later version has to open it.
PRAGMA application_id = 1415136305;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE attempts (
    trial INTEGER NOT NULL, number INTEGER NOT NULL, lease TEXT NOT NULL, place TEXT NOT NULL,
    started REAL, ended REAL, outcome TEXT, reason TEXT, exit_code INTEGER, log_size INTEGER,
    progress TEXT NOT NULL, counts INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (trial, number)
) WITHOUT ROWID;
INSERT INTO "attempts" VALUES(0,1,'mmqlsnx23n','local',1.79821127699881219861e+09,1.79821127700163245193e+09,'succeeded',NULL,0,85,'{}',1);
INSERT INTO "attempts" VALUES(1,1,'mmqlsnx23n','local',1.79821127700751018526e+09,1.79821127701014018057e+09,'failed','exit code 3',3,0,'{}',1);
INSERT INTO "attempts" VALUES(2,1,'mmqlsnx23n','local',1.79821127701470112798e+09,1.79821127701722955705e+09,'succeeded',NULL,0,85,'{}',1);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('id','"old"');
INSERT INTO "facts" VALUES('uid','"old-gj7cozzk"');
INSERT INTO "facts" VALUES('created','1798211276.7963626');
INSERT INTO "facts" VALUES('earlier','[]');
INSERT INTO "facts" VALUES('folder','"/home/user/trialyard-experiments/old"');
INSERT INTO "facts" VALUES('spec','{"searchSpace": {"x": {"_type": "choice", "_value": [3, 2, 1, 0]}}, "objective": [{"metric": "loss", "mode": "minimize", "use": "final"}], "tuner": {"name": "GridSearch", "classArgs": {}}, "seed": 0, "maxTrialNumber": 3, "constraints": [], "metricConstraints": [], "repeats": 1, "startingPoints": [], "warmStart": [], "experimentName": "format-1", "trialCommand": "test {{x}} != 2 || exit 3\nprintf ''trialyard: {\"loss\": 9, \"step\": 0}\\ntrialyard: {\"loss\": %s, \"odd\": NaN, \"note\": \"text\"}\\n'' {{x}}\n", "trialCodeDirectory": "/home/user/project", "trialConcurrency": 1, "retries": 0, "metrics": [], "env": {}, "preload": [], "collect": "best", "maxLogSize": 1024, "maxCodeSize": 500, "trainingService": [{"platform": "local", "env": {}, "reuseMode": true, "lostAfter": 300, "useActiveGpu": false, "maxTrialNumberPerGpu": 1}]}');
INSERT INTO "facts" VALUES('state','"done"');
INSERT INTO "facts" VALUES('reason','"maxTrialNumber of 3 is reached"');
INSERT INTO "facts" VALUES('ended','1798211277.0984497');
INSERT INTO "facts" VALUES('activeSeconds','0.31584854799984896');
CREATE TABLE leases (
    id TEXT PRIMARY KEY, service TEXT NOT NULL, place TEXT NOT NULL, request TEXT NOT NULL,
    nodes INTEGER NOT NULL, state TEXT NOT NULL, generation INTEGER
);
INSERT INTO "leases" VALUES('mmqlsnx23n','local','local','{"codeDirectory": "/home/user/project"}',1,'released',NULL);
CREATE TABLE measurements (
    trial INTEGER NOT NULL, attempt INTEGER NOT NULL, node INTEGER NOT NULL, rank INTEGER NOT NULL,
    repeat INTEGER NOT NULL, step NUMERIC, name TEXT NOT NULL, value, time REAL NOT NULL
);
INSERT INTO "measurements" VALUES(0,1,0,0,0,0,'loss',9.0,1.7982112770012571812e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'loss',3.0,1.79821127700131106375e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'odd',NULL,1.79821127700131106375e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'note','text',1.79821127700131106375e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,0,'loss',9.0,1.79821127701683974265e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'loss',1.0,1.79821127701692771907e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'odd',NULL,1.79821127701692771907e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'note','text',1.79821127701692771907e+09);
CREATE TABLE spools (
    lease TEXT NOT NULL, node INTEGER NOT NULL, position INTEGER NOT NULL, number INTEGER NOT NULL,
    PRIMARY KEY (lease, node)
) WITHOUT ROWID;
INSERT INTO "spools" VALUES('mmqlsnx23n',0,1577,12);
CREATE TABLE trials (
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, params TEXT NOT NULL, state TEXT NOT NULL,
    reason TEXT, objectives TEXT, metrics TEXT NOT NULL, service TEXT, attempts INTEGER NOT NULL,
    started REAL, ended REAL, repeat INTEGER NOT NULL, tag TEXT NOT NULL, excluded INTEGER NOT NULL
);
INSERT INTO "trials" VALUES(0,'q18x0','{"x": 3}','succeeded',NULL,'[3.0]','{"loss": 3.0, "odd": NaN, "note": "text"}','local',1,1.79821127699881219861e+09,1.79821127700163245193e+09,0,'{}',0);
INSERT INTO "trials" VALUES(1,'onov7','{"x": 2}','failed','exit code 3',NULL,'{}','local',1,1.79821127700751018526e+09,1.79821127701014018057e+09,0,'{}',0);
INSERT INTO "trials" VALUES(2,'rjcfm','{"x": 1}','succeeded',NULL,'[1.0]','{"loss": 1.0, "odd": NaN, "note": "text"}','local',1,1.79821127701470112798e+09,1.79821127701722955705e+09,0,'{}',0);
CREATE INDEX measurements_by_attempt ON measurements (trial, attempt);
COMMIT;
