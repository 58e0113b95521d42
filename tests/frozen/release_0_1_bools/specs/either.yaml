op: either
inputs:
  a: {shape: N, dtype: bool}
  b: {shape: N, dtype: bool}
outputs:
  y: {shape: N, dtype: bool}
reference: reference.py:either
kernels:
  raw:
    template: either.comp
    block: {count: N}
    grid: ceil_div(N, 64)
    wgsl: true
