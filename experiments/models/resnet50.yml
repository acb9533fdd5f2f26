# Which batch size and precision give the most images a second?
experimentName: resnet50
trialCommand: python -m trialyard.models resnet50 --size tiny --steps 30
searchSpaceFile: ../../search_spaces/resnet50.yml
objective: {metric: throughput, mode: maximize}
maxTrialNumber: 6
seed: 0
tuner: GridSearch
