# Which way of dividing the product, and which precision, is fastest? Add a launch mode to use several ranks.
experimentName: sharded-matmul
trialCommand: python -m trialyard.models sharded-matmul --size tiny
searchSpaceFile: ../../search_spaces/sharded-matmul.yml
objective: {metric: tflops, mode: maximize}
maxTrialNumber: 4
seed: 0
tuner: GridSearch
