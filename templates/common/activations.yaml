# What a kernel can do to its results. An op includes a part, and its template calls `activate` or
# `activate4` of epilogue.wgsl.j2 or epilogue.glsl.j2 on each result, as the last thing that it does.
parts:
  # Graphs may fuse a short program of these ops into the kernel. Some drivers compile every formula
  # for every step that could have it, before they fold. So the long and the rare ops stay out, and
  # only two steps can be more than arithmetic. Ten hold either form of GELU, written out.
  program:
    program:
      cheap: [add, sub, mul]
      ops: [div, minimum, maximum, exp, erf, tanh, sigmoid, relu, leaky_relu, gelu, silu,
            hard_sigmoid, hard_swish, clip]
      steps: 10
      full_steps: [4, 6]

  # A smaller one, for kernels that are quick to compile and would not stay so.
  short_program:
    program:
      cheap: [add, sub, mul]
      ops: [div, abs, exp, sqrt, tanh, sigmoid, relu, leaky_relu, gelu, silu, clip]
      steps: 4
      full_steps: [1]
      scalars: 4

  # Beside either, the program may also read two tensors. The kernel stores through `finish4` of
  # product/finish.wgsl.j2, which binds them.
  operands:
    program: {operands: 2}

  # `program`, and any call may ask for an activation by name. Each word is the elementwise op of
  # that name, with the attrs that it takes from this op.
  activation:
    include: program
    attrs:
      activation:
        type: enum
        default: none
        values:
          none: {}
          relu: {fuse: relu}
          clip: {fuse: clip, take: [low, high]}
          gelu: {fuse: gelu}
          silu: {fuse: silu}
          sigmoid: {fuse: sigmoid}
          tanh: {fuse: tanh}
      low: {type: f32, default: 0.0, doc: The lower bound of `clip`.}
      high: {type: f32, default: 6.0, doc: The upper bound of `clip`.}
    assert:
      - that: activation != 'clip' or (abs(low) >= 0 and abs(high) >= 0)
        else: a bound cannot be NaN
