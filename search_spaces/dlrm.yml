interaction: {_type: choice, _value: [dot, dcn]}
embedding_dim: {_type: choice, _value: [4, 8, 16]}
lr: {_type: loguniform, _value: [1e-2, 0.5]}
