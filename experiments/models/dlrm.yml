# Which interaction, embedding width and learning rate predict clicks best in 100 steps?
experimentName: dlrm
trialCommand: python -m trialyard.models dlrm --size tiny --batch-size 256 --steps 100
searchSpaceFile: ../../search_spaces/dlrm.yml
objective: {metric: loss, mode: minimize}
maxTrialNumber: 8
seed: 0
