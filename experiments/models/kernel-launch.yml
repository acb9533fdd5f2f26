# How many kernels must be queued before a launch costs least?
experimentName: kernel-launch
trialCommand: python -m trialyard.models kernel-launch
searchSpaceFile: ../../search_spaces/kernel-launch.yml
objective: {metric: launch_us, mode: minimize}
maxTrialNumber: 4
seed: 0
tuner: GridSearch
