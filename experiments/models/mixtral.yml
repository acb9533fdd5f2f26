# Which learning rate and depth fit the data best in 40 steps?
experimentName: mixtral
trialCommand: python -m trialyard.models mixtral --size tiny --batch-size 4 --steps 40
searchSpaceFile: ../../search_spaces/mixtral.yml
objective: {metric: loss, mode: minimize}
maxTrialNumber: 8
seed: 0
