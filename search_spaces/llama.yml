batch_size: {_type: choice, _value: [1, 2, 4, 8]}
seq_len: {_type: choice, _value: [32, 64, 128]}
precision: {_type: choice, _value: [fp32, bf16]}
