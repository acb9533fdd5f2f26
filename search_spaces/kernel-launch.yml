launches: {_type: choice, _value: [1, 10, 100, 1000]}
