mode: {_type: choice, _value: [all-reduce, all-gather]}
precision: {_type: choice, _value: [fp32, bf16]}
