experimentName: svr-diabetes
trialCommand: python train.py
searchSpaceFile: ../../search_spaces/svr.yml
objective: {metric: r2, mode: maximize}
maxTrialNumber: 30
trialConcurrency: 2
seed: 0
