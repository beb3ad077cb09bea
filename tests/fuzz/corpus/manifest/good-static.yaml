models:
  - name: a
    path: a.so
    dims: {input_0.1: [1, 16]}
    inputs:
      input_0: {dtype: uint8, shape: [8, 16], pad: 255}
      input_1: {dtype: bool, shape: [8, 16], pad: false}
