-- A suite as the release of format 1 stored it, without the facts about its machine. Never edit this.
PRAGMA application_id = 1415136305;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE attempts (
    trial INTEGER NOT NULL, number INTEGER NOT NULL, lease TEXT NOT NULL, place TEXT NOT NULL,
    started REAL, ended REAL, outcome TEXT, reason TEXT, exit_code INTEGER, log_size INTEGER,
    progress TEXT NOT NULL, counts INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (trial, number)
) WITHOUT ROWID;
INSERT INTO "attempts" VALUES(0,1,'t6lcqwigco','local',1.79868984447628617283e+09,1.79868984448443150524e+09,'succeeded',NULL,0,23,'{}',1);
INSERT INTO "attempts" VALUES(1,1,'t6lcqwigco','local',1.79868984449258804319e+09,1.79868984450231170655e+09,'succeeded',NULL,0,23,'{}',1);
INSERT INTO "attempts" VALUES(2,1,'t6lcqwigco','local',1.79868984450692129132e+09,1.79868984451533460615e+09,'failed','exit code 1',1,0,'{}',1);
INSERT INTO "attempts" VALUES(4,1,'t6lcqwigco','local',1.79868984451815533635e+09,1.79868984452331089974e+09,'skipped','cannot run here: no tensor cores',0,42,'{}',1);
INSERT INTO "attempts" VALUES(9,1,'t6lcqwigco','local',1.79868984452854633335e+09,1.79868984453556680675e+09,'failed','exited with 0, but reported only other, and not ''loss''',0,24,'{}',1);
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "facts" VALUES('id','"suite"');
INSERT INTO "facts" VALUES('uid','"suite-ej13bn4n"');
INSERT INTO "facts" VALUES('created','1798689844.0716681');
INSERT INTO "facts" VALUES('earlier','[]');
INSERT INTO "facts" VALUES('suite','{"name": "suite", "channel": null, "date": "2026-12-31", "dated": false, "backfill": false, "production": false, "service": null, "against": null, "junit": null}');
INSERT INTO "facts" VALUES('folder','"/home/user/trialyard-experiments/suite"');
INSERT INTO "facts" VALUES('spec','{"searchSpace": {}, "objective": [], "tuner": {"name": "Auto", "classArgs": {}}, "maxTrialNumber": 10, "constraints": [], "metricConstraints": [], "repeats": 1, "startingPoints": [], "warmStart": [], "experimentName": "suite", "trialCodeDirectory": ".", "trialConcurrency": 9, "retries": 0, "metrics": [], "env": {}, "preload": [], "collect": "all", "maxLogSize": 1024, "maxCodeSize": 500, "trainingService": [{"platform": "local", "name": "local", "trialCodeDirectory": "/home/user/project", "env": {}, "reuseMode": true, "lostAfter": 300, "ttl": 86400, "useActiveGpu": false, "maxTrialNumberPerGpu": 1}, {"platform": "quota", "name": "quota", "trialCodeDirectory": "/home/user/project", "env": {}, "reuseMode": true, "lostAfter": 300, "ttl": 86400}], "runs": [{"name": "good", "entry": "good", "matrix": {}, "params": {}, "task": {"service": "local", "command": "echo ''trialyard: {\"rate\": 3}''", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 2, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}, {"name": "broken", "entry": "broken", "matrix": {}, "params": {}, "task": {"service": "local", "command": "test -e mended", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}, {"name": "dependent", "entry": "dependent", "matrix": {}, "params": {}, "task": {"service": "local", "command": "true", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": ["broken"], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}, {"name": "unfit", "entry": "unfit", "matrix": {}, "params": {}, "task": {"service": "local", "command": "echo ''trialyard: {\"skipped\": \"no tensor cores\"}''", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}, {"name": "big", "entry": "big", "matrix": {}, "params": {}, "task": {"service": "quota", "command": "true", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}, {"name": "own-missed", "entry": "own-missed", "matrix": {}, "params": {}, "task": {"values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "skip": "missed: the driver update", "better": {}, "reduce": {}}, {"name": "own-needs", "entry": "own-needs", "matrix": {}, "params": {}, "task": {"values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "skip": "needs fp8, which was skipped", "better": {}, "reduce": {}}, {"name": "own-cannot", "entry": "own-cannot", "matrix": {}, "params": {}, "task": {"values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "skip": "cannot run here: too old", "better": {}, "reduce": {}}, {"name": "silent", "entry": "silent", "matrix": {}, "params": {}, "task": {"service": "local", "command": "echo ''trialyard: {\"other\": 1}''", "values": {}, "env": {}, "retries": 0, "metrics": [], "preload": []}, "repeats": 1, "search": {"searchSpace": {"x": {"_type": "choice", "_value": [1]}}, "objective": [{"metric": "loss", "mode": "maximize", "use": "final"}], "tuner": {"name": "Auto", "classArgs": {}}, "seed": 868374960, "maxTrialNumber": 1, "constraints": [], "metricConstraints": [], "repeats": 1, "startingPoints": [], "warmStart": []}, "concurrency": 1, "exclusive": true, "after": [], "needs": [], "wave": 1, "quarantined": false, "better": {}, "reduce": {}}], "inWaves": false, "isPart": false}');
INSERT INTO "facts" VALUES('state','"failed"');
INSERT INTO "facts" VALUES('reason','"broken failed, big was missed, own-missed was missed, silent failed."');
INSERT INTO "facts" VALUES('ended','1798689844.7238197');
INSERT INTO "facts" VALUES('activeSeconds','0.6317756210009975');
CREATE TABLE leases (
    id TEXT PRIMARY KEY, service TEXT NOT NULL, place TEXT NOT NULL, request TEXT NOT NULL,
    nodes INTEGER NOT NULL, state TEXT NOT NULL, generation INTEGER
);
INSERT INTO "leases" VALUES('t6lcqwigco','local','local','{"codeDirectory": "/home/user/project"}',1,'released',NULL);
CREATE TABLE measurements (
    trial INTEGER NOT NULL, attempt INTEGER NOT NULL, node INTEGER NOT NULL, rank INTEGER NOT NULL,
    repeat INTEGER NOT NULL, step NUMERIC, name TEXT NOT NULL, value, time REAL NOT NULL
);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'node/host','vm',1.79868984447624373438e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'node/ranks',1.0,1.79868984447624373438e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'node/first_rank',0.0,1.79868984447624373438e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'rate',3.0,1.7986898444841961861e+09);
INSERT INTO "measurements" VALUES(0,1,0,0,0,NULL,'node/return_code',0.0,1.79868984448440337184e+09);
INSERT INTO "measurements" VALUES(1,1,0,0,1,NULL,'node/host','vm',1.79868984449253773686e+09);
INSERT INTO "measurements" VALUES(1,1,0,0,1,NULL,'node/ranks',1.0,1.79868984449253773686e+09);
INSERT INTO "measurements" VALUES(1,1,0,0,1,NULL,'node/first_rank',0.0,1.79868984449253773686e+09);
INSERT INTO "measurements" VALUES(1,1,0,0,1,NULL,'rate',3.0,1.79868984449432754517e+09);
INSERT INTO "measurements" VALUES(1,1,0,0,1,NULL,'node/return_code',0.0,1.79868984450228691098e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'node/host','vm',1.79868984450687456133e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'node/ranks',1.0,1.79868984450687456133e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'node/first_rank',0.0,1.79868984450687456133e+09);
INSERT INTO "measurements" VALUES(2,1,0,0,0,NULL,'node/return_code',1.0,1.79868984451489090925e+09);
INSERT INTO "measurements" VALUES(4,1,0,0,0,NULL,'node/host','vm',1.79868984451812458039e+09);
INSERT INTO "measurements" VALUES(4,1,0,0,0,NULL,'node/ranks',1.0,1.79868984451812458039e+09);
INSERT INTO "measurements" VALUES(4,1,0,0,0,NULL,'node/first_rank',0.0,1.79868984451812458039e+09);
INSERT INTO "measurements" VALUES(4,1,0,0,0,NULL,'skipped','no tensor cores',1.79868984452269387247e+09);
INSERT INTO "measurements" VALUES(4,1,0,0,0,NULL,'node/return_code',0.0,1.79868984452328872685e+09);
INSERT INTO "measurements" VALUES(9,1,0,0,0,NULL,'node/host','vm',1.79868984452851748468e+09);
INSERT INTO "measurements" VALUES(9,1,0,0,0,NULL,'node/ranks',1.0,1.79868984452851748468e+09);
INSERT INTO "measurements" VALUES(9,1,0,0,0,NULL,'node/first_rank',0.0,1.79868984452851748468e+09);
INSERT INTO "measurements" VALUES(9,1,0,0,0,NULL,'other',1.0,1.79868984453481888766e+09);
INSERT INTO "measurements" VALUES(9,1,0,0,0,NULL,'node/return_code',0.0,1.79868984453554248809e+09);
CREATE TABLE spools (
    lease TEXT NOT NULL, node INTEGER NOT NULL, position INTEGER NOT NULL, number INTEGER NOT NULL,
    PRIMARY KEY (lease, node)
) WITHOUT ROWID;
INSERT INTO "spools" VALUES('t6lcqwigco',0,3248,26);
CREATE TABLE trials (
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, params TEXT NOT NULL, state TEXT NOT NULL,
    reason TEXT, objectives TEXT, metrics TEXT NOT NULL, service TEXT, attempts INTEGER NOT NULL,
    started REAL, ended REAL, repeat INTEGER NOT NULL, tag TEXT NOT NULL, excluded INTEGER NOT NULL
);
INSERT INTO "trials" VALUES(0,'afbln','{}','succeeded',NULL,NULL,'{"rate": 3.0}','local',1,1.79868984447628617283e+09,1.79868984448443150524e+09,0,'{"run": "good", "entry": "good", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(1,'xu78z','{}','succeeded',NULL,NULL,'{"rate": 3.0}','local',1,1.79868984449258804319e+09,1.79868984450231170655e+09,1,'{"run": "good", "entry": "good", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(2,'rq1v6','{}','failed','exit code 1',NULL,'{}','local',1,1.79868984450692129132e+09,1.79868984451533460615e+09,0,'{"run": "broken", "entry": "broken", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(3,'kvfi5','{}','skipped','needs broken, which failed',NULL,'{}',NULL,0,NULL,1.79868984451624822616e+09,0,'{"run": "dependent", "entry": "dependent", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(4,'zca0t','{}','skipped','cannot run here: no tensor cores',NULL,'{"skipped": "no tensor cores"}','local',1,1.79868984451815533635e+09,1.79868984452331089974e+09,0,'{"run": "unfit", "entry": "unfit", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(5,'i61ao','{}','skipped','missed: quota: The quota is used up',NULL,'{}',NULL,0,NULL,1.79868984418045663835e+09,0,'{"run": "big", "entry": "big", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(6,'eyqft','{}','skipped','missed: the driver update',NULL,'{}',NULL,0,NULL,1.79868984416133141516e+09,0,'{"run": "own-missed", "entry": "own-missed", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(7,'s72zc','{}','skipped','needs fp8, which was skipped',NULL,'{}',NULL,0,NULL,1.79868984416147708891e+09,0,'{"run": "own-needs", "entry": "own-needs", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(8,'p0ejs','{}','skipped','cannot run here: too old',NULL,'{}',NULL,0,NULL,1.7986898441615362167e+09,0,'{"run": "own-cannot", "entry": "own-cannot", "matrix": {}, "channel": null, "quarantined": false, "tuned": false, "better": {}, "reduce": {}}',0);
INSERT INTO "trials" VALUES(9,'aehuj','{"x": 1}','failed','exited with 0, but reported only other, and not ''loss''',NULL,'{"other": 1.0}','local',1,1.79868984452854633335e+09,1.79868984453556680675e+09,0,'{"run": "silent", "entry": "silent", "matrix": {}, "channel": null, "quarantined": false, "tuned": true, "better": {"loss": "higher"}, "reduce": {}, "objective": "loss", "tuner": {}}',0);
CREATE INDEX measurements_by_attempt ON measurements (trial, attempt);
COMMIT;
