op: flip
inputs:
  flags: {shape: ..., dtype: bool, update: true}
outputs:
  before: {shape: ..., dtype: bool}
reference: reference.py:flip
kernels:
  indexed:
    axes: {layout: [row_major, channels_last]}
    scratch:
      held: {shape: flags.size, dtype: bool}
    steps:
      hold: {template: hold.wgsl.j2, workgroup: 64, grid: "ceil_div(flags.size, 64)"}
      flip: {template: flip.wgsl.j2, workgroup: 64, grid: "ceil_div(flags.size, 64)"}
