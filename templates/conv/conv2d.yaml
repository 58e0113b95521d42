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
  # The convolution as a product, for each group.
  batches: groups
  rows: N * OH * OW
  columns: O // groups
  quads: ceil_div(columns, 4)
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

  im2col:
    template: im2col.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      share: [shuffle, memory]
      tile: [{m: 32, n: 64}, {m: 16, n: 64}]
    when: share == 'memory' or device.min_subgroup_size >= 4
    params:
      <<: &by_four
        channels: round_up(I, 4)
        depth: KH * KW * channels
      span: min(device.min_subgroup_size, tile.m)
    prepack: &ohwi
      weight: {op: oihw_to_ohwi, attrs: {multiple: 4}}
    specialize: [activation, span]
    workgroup: 64
    grid: &grid ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches

  tiled:
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true]
      tile: #TILED
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, stages: 2}
    when: I % 4 == 0 and columns % 4 == 0
    params:
      <<: *by_four
      pointwise: false
    prepack: *ohwi
    specialize: [activation]
    workgroup: &threads tile.m * tile.n // (tile.tm * tile.tn)
    grid: *grid

  split:
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true]
      tile: #SPLIT
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 4, tn: 4, stages: 1, resident: 4}
    when: I % 4 == 0 and columns % 4 == 0 and depth > tile.k
    params:
      <<: *by_four
      pointwise: false
      tiles: &tiles ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      wanted: &wanted max(2, min(device.multiprocessors * tile.resident // max(tiles, 1), depth // (2 * tile.k), 32))
      chunk: round_up(ceil_div(depth, wanted), tile.k)
      splits: ceil_div(depth, chunk)
    prepack: *ohwi
    scratch: &partial
      partial: splits, batches, rows, 4 * quads
    steps:
      parts:
        template: tiled.wgsl.j2
        workgroup: *threads
        grid: &split_grid ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches * splits
      sum: &add_splits
        template: add_splits.wgsl.j2
        specialize: [activation]
        workgroup: 128
        grid: ceil_div(batches * rows * quads, 128)

  fragments:
    template: fragments.glsl.j2
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true]
      tile: #FRAG
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, stages: 2}
    when: &fragments_when
      - fragment in device.matrix_sizes
      - tile.tm * tile.tn <= 16 * fragment * fragment
      - I % 8 == 0 and columns % 4 == 0
    params: &fragment_params
      channels: round_up(I, 8)
      depth: KH * KW * channels
      pointwise: false
      fragment: 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    prepack: *ohwi
    specialize: [activation, fragment, lanes]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true]
      tile: #FSPLIT
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 32, tn: 32, stages: 2, resident: 4}
    when: *fragments_when
    params:
      <<: *fragment_params
      tiles: *tiles
      wanted: *wanted
      chunk: round_up(ceil_div(depth, wanted), tile.k)
      splits: ceil_div(depth, chunk)
    prepack: *ohwi
    scratch: *partial
    steps:
      parts:
        template: fragments.glsl.j2
        specialize: [fragment, lanes]
        workgroup: *subgroups
        grid: *split_grid
      sum: *add_splits
