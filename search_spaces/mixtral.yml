lr: {_type: loguniform, _value: [1e-4, 3e-2]}
layers: {_type: choice, _value: [1, 2, 3]}
