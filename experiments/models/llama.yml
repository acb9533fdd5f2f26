# Which batch size, sequence length and precision give the most tokens a second?
experimentName: llama
trialCommand: python -m trialyard.models llama --size tiny --steps 20
searchSpaceFile: ../../search_spaces/llama.yml
objective: {metric: tokens_per_s, mode: maximize}
maxTrialNumber: 8
seed: 0
