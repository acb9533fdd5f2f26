defaults:
  - optimizer: sgd
  - _self_

model:
  hidden: [16, 16]
  l2: 0.0001

epochs: 20
seed: 1
