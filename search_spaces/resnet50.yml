batch_size: {_type: choice, _value: [8, 32, 128]}
precision: {_type: choice, _value: [fp32, bf16]}
