op: conv_transpose2d
doc: |
  The transpose of `conv2d`: each input adds a copy of the filter to y, before the bias and the
  activation. Sums are kept in f32.
include: common/activations.yaml:activation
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
fuse:
  - {op: add, input: bias, from: [a, b], along: -3}
values:
  O: M * groups
  OH: (H - 1) * stride[0] + (KH - 1) * dilation[0] + 1 + output_padding[0] - padding[0] - padding[2]
  OW: (W - 1) * stride[1] + (KW - 1) * dilation[1] + 1 + output_padding[1] - padding[1] - padding[3]
  I: C // groups
  stride_h: stride[0]
  stride_w: stride[1]
  work: x.size * M * KH * KW
assert:
  - {that: C % groups == 0, else: the input channels must divide into the groups}
  - {that: KH > 0 and KW > 0, else: the filter is empty}
  - {that: H > 0 and W > 0 and OH > 0 and OW > 0, else: no pixel is left after the padding}
prefer: channels_last
reference: reference.py:conv_transpose2d
typical:
  N: [1, 1, 2, 8, 32]
  H: 4..128
  W: H
  C: 16..512
  M: 16..512
  KH: [2, 3, 4]
  KW: KH
  stride: [2]
check:
  cases:
    - {x: [2, 3, 4, 5], weight: [3, 5, 3, 3], bias: [5], stride: 2, padding: 1, output_padding: 1}
    - {x: [1, 4, 3, 4], weight: [4, 3, 2, 3], groups: 2, stride: [3, 2], dilation: 2, padding: [0, 1, -1, 2]}
    - {x: [2, 16, 3, 5], weight: [16, 4, 5, 3], groups: 2, stride: [4, 3], dilation: [6, 2], padding: [-1, 3]}

each_kernel:
  specialize: [activation, stride_h, stride_w]

parts:
  # There are two ways to see the op as a product, so each kernel has its own values for one.
  product:
    include: common/product.yaml:kernel_values
    params:
      channels: round_up(I, left_run)
      narrow: not vector
    when: not vector or I % left_run == 0
    prepack:
      weight: {op: pack_transposed_filters, attrs: {groups: groups, multiple: left_run}}
  # A product for each group and phase, as phases.wgsl.j2 explains.
  patches:
    include: product
    product: phases.wgsl.j2
    when:
      - max(stride) <= 64
      - not vector or M % 4 == 0
    params:
      phase_height: ceil_div(OH, stride_h)
      phase_width: ceil_div(OW, stride_w)
      batches: groups * stride_h * stride_w
      rows: N * phase_height * phase_width
      columns: M
      # Taps of one phase are a `period` apart, and their inputs an `input_step`.
      period_h: min([p + 1 for p in range(min(stride_h, 64)) if (p + 1) * dilation[0] % stride_h == 0])
      period_w: min([p + 1 for p in range(min(stride_w, 64)) if (p + 1) * dilation[1] % stride_w == 0])
      input_step: "[period_h * dilation[0] // stride_h, period_w * dilation[1] // stride_w]"
      shift: "[-padding[0] % stride_h, -padding[1] % stride_w]"
      depth: ceil_div(KH, period_h) * ceil_div(KW, period_w) * channels  # of the deepest phase
      elements: x.size + weight.size
      even: false
    specialize: [period_h, period_w]
  # Here the loads are always wide, and `vector` is about the stores.
  aligned_input:
    include: patches
    when: I % 8 == 0
    params: {aligned_input: true}
    specialize: has_bias
  # A first step copies `x`, so that any number of channels can be loaded in runs.
  padded_input:
    include: patches
    when: I > 0
    costs:
      micros: {copying: 2.5, copied_megabyte: 70}
    params:
      aligned_input: true
      narrow: false
      first_step: cost.copying + cost.copied_megabyte * (padded_x.size * megabytes)
    scratch:
      padded_x: {shape: "N * H * W, groups * channels", dtype: dtype}
    specialize: has_bias
    steps:
      pad:
        template: conv/pad_channels.wgsl.j2
        workgroup: 256
        grid: ceil_div(padded_x.vectors, 256)

kernels:
  direct:
    doc: One thread for each result. It serves every shape, and is the fastest for depthwise filters.
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last]
    costs:
      like: conv2d.direct
      micros: {launch: 3, latency: 0.1, product: 0.001}
    params:
      length: I * ceil_div(KH, stride_h) * ceil_div(KW, stride_w)  # of a thread's sum
    score: -cost.launch - length * (cost.latency + y.size * cost.product / device.multiprocessors)

  tiled:
    include: [patches, common/product.yaml:tiled]
    costs: {like: conv2d.tiled}
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude: not vector and tile.m != 32

  terms:
    doc: For a few output channels. Every tap is a column too, so that tiles are full and x is read once.
    include: [product, common/product.yaml:tiled]
    product: terms.wgsl.j2
    when: I > 0 and terms.size <= 1 << 26
    costs:
      like: matmul.tiled
      micros: {gathering: 2.5, gathered_megabyte: 100}
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile: [{name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}]
    params:
      batches: groups
      rows: N * H * W
      columns: KH * KW * M
      depth: channels
      other_steps: cost.gathering + cost.gathered_megabyte * (4e-6 * (terms.size + 4 * y.size) / device.multiprocessors)
    scratch:
      terms: groups, rows, 4 * quads
    steps:
      product: {}
      gather: {template: gather_terms.wgsl.j2, writes: y, specialize: [KH, KW]}

  fragments:
    include: [patches, common/product.yaml:fragments]
    costs: {like: conv2d.fragments}
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]

  mma:
    include: [aligned_input, common/product.yaml:mma]
    costs: {like: conv2d.mma}
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 96x128x64, m: 96, n: 128, k: 64, slices: 1}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    exclude: not vector and tile.name != '128x32x32'

  padded_mma:
    include: [padded_input, common/product.yaml:mma]
    costs: {like: conv2d.mma}
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}
