# Which learning rate and batch size fit the data best in 60 steps?
experimentName: resnet101
trialCommand: python -m trialyard.models resnet101 --size tiny --steps 60
searchSpaceFile: ../../search_spaces/resnet101.yml
objective: {metric: loss, mode: minimize}
maxTrialNumber: 8
seed: 0
