lr: {_type: loguniform, _value: [1e-3, 0.3]}
batch_size: {_type: choice, _value: [16, 32, 64]}
