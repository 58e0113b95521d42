family:
  random_uniform:
    doc: Random numbers, uniform from `low` up to `high`. Each call advances `state`, and so gives new ones.
    reference: reference.py:uniform
    attrs:
      low: {type: f32, default: 0.0, doc: The lowest value.}
      high: {type: f32, default: 1.0, doc: The bound above.}
  random_normal:
    doc: Random numbers from a normal distribution. Each call advances `state`, and so gives new ones.
    reference: reference.py:normal
    attrs:
      mean: {type: f32, default: 0.0, doc: The distribution's mean.}
      scale: {type: f32, default: 1.0, doc: Its standard deviation.}

inputs:
  state:
    shape: 3
    dtype: u32
    update: true
    doc: Two words of seed, and the number of calls so far. The same three give the same numbers on any device.
outputs:
  y: {shape: ...shape, dtype: f32}
attrs:
  shape: {type: u32, max_length: 6, doc: The shape of the result.}
check:
  ranges: {state: [0, 4000000000]}
  cases:
    - {state: [3], shape: [3, 1001]}

kernels:
  threefry:
    steps:
      draw: {template: draw.wgsl.j2, workgroup: 128, grid: "ceil_div(y.vectors, 2 * 128)"}
      advance: {template: advance.wgsl.j2, workgroup: 1, grid: 1}
