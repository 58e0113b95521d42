# Convolutions in one and in three dimensions. No layout keeps their channels last, so a product's
# first step makes such a copy of `x`. A graph can spare `conv1d` that, by running it as `conv2d`.
family:
  conv1d:
    doc: y = activation(conv(x, weight) + bias + residual), along one axis. Sums are kept in f32.
    vars: {dimensions: 1}
    on_images: conv2d
    inputs:
      x: N, C, L
      weight: {shape: "O, I, KL", doc: I is C // groups.}
      bias: {shape: O, optional: true}
      residual: {shape: "N, O, OL", optional: true}
    outputs:
      y: N, O, OL
    attrs:
      stride: {type: u32, default: 1, min: 1}
      padding: {type: u32, length: 2, default: 0, doc: Before and after.}
      dilation: {type: u32, default: 1, min: 1}
    values:
      OL: (L + padding[0] + padding[1] - dilation * (KL - 1) - 1) // stride + 1
      sides: [1, 1, L]
      window: [1, 1, KL]
      before: "[0, 0, padding[0]]"
      output_sides: [1, 1, OL]
    fuse:
      - {op: add, input: bias, from: [a, b], along: -2}
      - {op: add, input: residual, from: [a, b]}
    typical: {N: [1, 1, 4, 32], L: 64..16384, I: 16..1024, C: I, O: 16..1024, KL: [1, 3, 7]}
    check:
      cases:
        - {x: [3, 10, 41], weight: [6, 5, 3], groups: 2, stride: 2, padding: [4, 1], dilation: 2}

  conv3d:
    doc: y = activation(conv(x, weight) + bias + residual), over volumes. Sums are kept in f32.
    vars: {dimensions: 3}
    inputs:
      x: N, C, D, H, W
      weight: {shape: "O, I, KD, KH, KW", doc: I is C // groups.}
      bias: {shape: O, optional: true}
      residual: {shape: "N, O, OD, OH, OW", optional: true}
    outputs:
      y: N, O, OD, OH, OW
    attrs:
      stride: {type: u32, length: 3, default: 1, min: 1}
      padding: {type: u32, length: 6, default: 0, doc: "Before each axis, then after each; or the first three."}
      dilation: {type: u32, length: 3, default: 1, min: 1}
    values:
      OD: (D + padding[0] + padding[3] - dilation[0] * (KD - 1) - 1) // stride[0] + 1
      OH: (H + padding[1] + padding[4] - dilation[1] * (KH - 1) - 1) // stride[1] + 1
      OW: (W + padding[2] + padding[5] - dilation[2] * (KW - 1) - 1) // stride[2] + 1
      sides: [D, H, W]
      window: [KD, KH, KW]
      before: "[padding[0], padding[1], padding[2]]"
      output_sides: [OD, OH, OW]
    fuse:
      - {op: add, input: bias, from: [a, b], along: -4}
      - {op: add, input: residual, from: [a, b]}
    typical: {N: [1, 2], D: 4..64, H: D, W: D, I: 8..256, C: I, O: 8..256, KD: [1, 3, 3], KH: KD, KW: KD}
    check:
      cases:
        - {x: [2, 6, 4, 5, 7], weight: [10, 3, 2, 3, 3], groups: 2, stride: [1, 2, 1], padding: [1, 0, 2]}

include: [common/activations.yaml:activation, common/activations.yaml:operands, common/product.yaml:values]
attrs:
  groups: {type: u32, default: 1, min: 1, doc: Channels are split into this many separate convs.}
values:
  volume: prod(sides)
  taps: prod(window)
  positions: prod(output_sides)
  batches: groups
  rows: O // groups
  columns: N * positions
  work: y.size * I * taps
assert:
  - {that: C == I * groups, else: "`weight` must have C // groups input channels"}
  - {that: O % groups == 0, else: the output channels must divide into the groups}
  - {that: taps > 0, else: the filter is empty}
  - {that: min(output_sides) > 0, else: the filter is larger than the padded input}
reference: reference.py:conv
each_kernel: {specialize: activation}

parts:
  patches:
    product: volumes.wgsl.j2
    when: x.size > 0 and (not vector or positions % 4 == 0)
    params:
      channels: round_up(I, left_run)
      depth: taps * channels
      elements: padded_x.size + depth * O
      first_step: 2 + 100 * (padded_x.size * megabytes)
      narrow: false  # the loads are always wide, and `vector` is about the stores
      each_workgroup: cost.workgroup * (1 if vector else 2)
    prepack:
      weight: {op: pack_filters, attrs: {multiple: left_run}}
    scratch:
      padded_x: {shape: "N * groups, volume, channels", dtype: dtype}
    steps:
      transpose:
        template: channels_last.wgsl.j2
        workgroup: 128
        grid: ceil_div(padded_x.vectors, 128)

kernels:
  direct:
    doc: One thread for each result. It serves every shape, and is the fastest for depthwise filters.
    template: volume_direct.wgsl.j2
    axes:
      dtype: [f32, f16]
    costs:
      like: conv2d.direct
      micros: {launch: 3, latency: 0.1, product: 0.001}
    params:
      window_d: window[0]
      window_h: window[1]
      window_w: window[2]
    score: -cost.launch - I * taps * (cost.latency + y.size * cost.product / device.multiprocessors)
    specialize: [window_d, window_h, window_w]

  tiled:
    include: [patches, common/product.yaml:tiled]
    costs: {like: conv2d.tiled}
    axes:
      dtype: [f32, f16]
      vector: [true, false]
      tile:
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude: vector != (tile.m == 64)

  split:
    include: [patches, common/product.yaml:split]
    costs: {like: conv2d.split}
    axes:
      dtype: [f32, f16]
      vector: [false]

  fragments:
    include: [patches, common/product.yaml:fragments]
    costs: {like: conv2d.fragments}
    axes:
      dtype: [f16]
      vector: [false]

  mma:
    include: [patches, common/product.yaml:mma]
    costs: {like: conv2d.mma}
    axes:
      dtype: [f16]
      vector: [true, false]
      tile:
        - {name: 96x128x64, m: 96, n: 128, k: 64, slices: 1}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    exclude: vector and tile.m == 32

  mma_split:
    include: [patches, common/product.yaml:mma_split]
    costs: {like: conv2d.mma_split}
    axes:
      dtype: [f16]
      vector: [false]
