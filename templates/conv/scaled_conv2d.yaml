# A 1 x 1 convolution that scales its input as it loads it. The kernels are conv2d's for such a filter,
# and take their costs. An element is loaded, and so scaled, once for each tile of output channels.
op: scaled_conv2d
doc: |
  `conv2d` by a 1 x 1 filter of `x * scale + shift`, or of the `relu` of that, in one dispatch. A graph
  uses it by itself for a batch norm and relu before a conv, and for the gate of a squeeze-and-excite block.
include: [common/activations.yaml:activation, common/product.yaml:values]
inputs:
  x: N, C, H, W
  scale: {shape: "..., C, 1, 1", layout: row_major, independent: true, doc: "[C, 1, 1], [1, C, 1, 1] or [N, C, 1, 1]."}
  weight: {shape: "O, C, 1, 1", layout: row_major}
  shift: {shape: "..., C, 1, 1", layout: row_major, independent: true, optional: true, doc: "[C, 1, 1] or [1, C, 1, 1]."}
  bias: {shape: O, layout: row_major, optional: true}
  residual: {shape: "N, O, H, W", optional: true}
outputs:
  y: N, O, H, W
attrs:
  rectified: {type: bool, default: false, doc: Apply `relu` before the filter.}
replaces:
  scaled: mul(x, scale)
  shifted: add(scaled, shift)
  prepared: relu(shifted) if rectified else scaled
  y: conv2d(prepared, weight, bias, residual, activation=activation, low=low, high=high)
fuse:
  - {op: add, input: bias, from: [a, b], along: -3}
  - {op: add, input: residual, from: [a, b]}
values:
  rows: N * H * W
  columns: O
  depth: C
  work: rows * O * C
assert:
  - {that: C > 0 and C % 8 == 0 and O % 4 == 0, else: "C must be a multiple of 8, and O of 4"}
  - {that: O <= 512, else: "O must be at most 512. For more, it is faster to scale `x` apart"}
  - {that: "scale.rank <= 4 and scale.size in [C, N * C]", else: "`scale` must be one vector, or one for each image"}
  - {that: not has_shift or (shift.rank <= 4 and shift.size == C), else: "`shift` must be one vector"}
prefer: channels_last
reference: reference.py:scaled_conv2d
check:
  cases:
    - {x: [2, 24, 5, 7], scale: [2, 24, 1, 1], weight: [36, 24, 1, 1], bias: [36], residual: [2, 36, 5, 7]}
    - {x: [1, 296, 9, 4], scale: [296, 1, 1], weight: [8, 296, 1, 1], shift: [296, 1, 1], rectified: true}
    - {x: [3, 72, 7, 7], scale: [1, 72, 1, 1], weight: [132, 72, 1, 1], shift: [1, 72, 1, 1], activation: relu}

each_kernel:
  product: scaled.wgsl.j2
  params:
    narrow: false
    each_image: scale.size > C
  specialize: [activation, rectified, has_shift, each_image]
  strided:  # `x` may be some of the channels of a wider image
    x: {run: C, pitch: C, lines: N * H * W}
    residual:
    y:

kernels:
  tiled:
    include: common/product.yaml:tiled
    costs: {like: conv2d.pointwise}
    params:
      kept: sums + (16 if dtype == 'f32' else 0)  # a thread also holds scales and shifts
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      tile:
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}

  sliced:
    include: common/product.yaml:sliced
    costs: {like: conv2d.sliced}
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      tile:
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 8, tn: 4, slices: 8}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8}
    exclude: dtype == 'f16' and tile.tm == 8

  split:
    include: common/product.yaml:split
    costs: {like: conv2d.split}
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      tile: [{name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4}]

  fragments:
    include: common/product.yaml:fragments
    costs: {like: conv2d.fragments}
    axes:
      dtype: [f16]
      layout: [channels_last]
      tile:
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 16, tn: 32}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16}

  mma:
    include: common/product.yaml:mma
    costs: {like: conv2d.mma}
    axes:
      dtype: [f16]
      layout: [channels_last]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    specialize: [has_bias, has_residual]
