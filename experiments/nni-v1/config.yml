# A file as NNI 1.x wrote them. It runs as it is, and needs neither NNI nor any other package.
experimentName: nni-v1
trialConcurrency: 2
maxExecDuration: 10m
maxTrialNum: 20
trainingServicePlatform: local
searchSpacePath: ../../search_spaces/descent.json
useAnnotation: false
tuner:
  builtinTunerName: TPE
  classArgs:
    optimize_mode: minimize
assessor:
  builtinAssessorName: Medianstop
  classArgs:
    optimize_mode: minimize
    start_step: 5
trial:
  command: python3 train.py
  codeDir: .
  gpuNum: 0
