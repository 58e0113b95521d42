op: conv_transpose2d
doc: |
  The transpose of `conv2d`: each input adds a copy of the filter to y. Sums are kept in f32.
inputs:
  x: N, C, H, W
  weight: {shape: "C, M, KH, KW", layout: row_major, doc: Each group has M output channels.}
  bias: {shape: O, layout: row_major, optional: true}
outputs:
  y: N, O, OH, OW
attrs:
  stride: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  padding:
    type: i32
    length: 4
    default: 0
    doc: What to crop from y's top, left, bottom and right; or the first two.
  output_padding: {type: u32, length: 2, default: 0, doc: What to add to y's bottom and right.}
  dilation: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  groups: {type: u32, default: 1, min: 1, doc: Channels are split into this many separate convs.}
values:
  O: M * groups
  OH: (H - 1) * stride[0] + (KH - 1) * dilation[0] + 1 + output_padding[0] - padding[0] - padding[2]
  OW: (W - 1) * stride[1] + (KW - 1) * dilation[1] + 1 + output_padding[1] - padding[1] - padding[3]
  work: x.size * M * KH * KW
assert:
  - {that: C % groups == 0, else: the input channels must divide into the groups}
  - {that: KH > 0 and KW > 0, else: the filter is empty}
  - {that: H > 0 and W > 0 and OH > 0 and OW > 0, else: no pixel is left after the padding}
reference: reference.py:conv_transpose2d
check:
  cases:
    - {x: [2, 3, 4, 5], weight: [3, 5, 3, 3], bias: [5], stride: 2, padding: 1, output_padding: 1}
    - {x: [1, 4, 3, 4], weight: [4, 3, 2, 3], groups: 2, stride: [3, 2], dilation: 2, padding: [0, 1, -1, 2]}

kernels:
  direct:
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last]
    params:
      slices: ceil_div(M, 4)
    workgroup: 128
    grid: ceil_div(N * OH * OW, 128), groups * slices
