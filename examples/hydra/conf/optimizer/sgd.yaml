solver: sgd
learning_rate_init: 0.001
momentum: 0.9
