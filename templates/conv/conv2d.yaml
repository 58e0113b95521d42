op: conv2d
doc: |
  y = activation(conv(x, weight) + bias + residual). Sums are kept in f32.
inputs:
  x: N, C, H, W
  weight: {shape: "O, I, KH, KW", layout: row_major, doc: I is C // groups.}
  bias: {shape: O, layout: row_major, optional: true}
  residual: {shape: "N, O, OH, OW", optional: true}
outputs:
  y: N, O, OH, OW
attrs:
  stride: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  padding: {type: u32, length: 4, default: 0, doc: "Top, left, bottom and right; or the first two."}
  dilation: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  groups: {type: u32, default: 1, min: 1, doc: Channels are split into this many separate convs.}
  activation: {type: enum, values: [none, relu, clip, gelu, silu, sigmoid, tanh], default: none}
  low: {type: f32, default: 0.0, doc: The lower bound of `clip`.}
  high: {type: f32, default: 6.0, doc: The upper bound of `clip`.}
fuse:
  - {op: add, input: bias, from: [a, b], along: -3}
  - {op: add, input: residual, from: [a, b]}
  - {op: relu, set: {activation: relu}}
  - {op: clip, set: {activation: clip}, take: [low, high]}
  - {op: gelu, set: {activation: gelu}}
  - {op: silu, set: {activation: silu}}
  - {op: sigmoid, set: {activation: sigmoid}}
  - {op: tanh, set: {activation: tanh}}
values:
  OH: (H + padding[0] + padding[2] - dilation[0] * (KH - 1) - 1) // stride[0] + 1
  OW: (W + padding[1] + padding[3] - dilation[1] * (KW - 1) - 1) // stride[1] + 1
  group_outputs: O // groups
assert:
  - {that: C == I * groups, else: "`weight` must have C // groups input channels"}
  - {that: O % groups == 0, else: the output channels must divide into the groups}
  - {that: KH > 0 and KW > 0, else: the filter is empty}
  - {that: OH > 0 and OW > 0, else: the filter is larger than the padded input}
prefer: channels_last
reference: reference.py:conv2d

kernels:
  direct:
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last, texture_width, texture_channels]
    specialize: [activation]
    score: -1e30
