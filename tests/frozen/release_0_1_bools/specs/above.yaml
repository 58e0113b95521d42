op: above
inputs:
  x: ...
  also: {shape: ..., dtype: bool, optional: true}
outputs:
  y: {shape: ..., dtype: bool}
reference: reference.py:above
kernels:
  plain:
    template: above.wgsl.j2
    axes: {layout: [row_major, channels_last, texture_channels]}
