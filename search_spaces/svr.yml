C: {_type: loguniform, _value: [1e-1, 1e4]}
epsilon: {_type: loguniform, _value: [1e-2, 1e2]}
kernel:
  _type: choice
  _value:
    - _name: rbf
      gamma: {_type: loguniform, _value: [1e-4, 1]}
    - _name: poly
      degree: {_type: randint, _value: [2, 5]}
      coef0: {_type: uniform, _value: [0, 3]}
