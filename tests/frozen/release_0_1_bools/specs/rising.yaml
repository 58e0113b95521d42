op: rising
inputs:
  x: {shape: N, dtype: bool}
outputs:
  y: {shape: N, dtype: bool}
reference: reference.py:rising
kernels:
  padded:
    template: rising.wgsl.j2
    prepack:
      x: {op: pad, attrs: {pads: "[1, 0]"}}
