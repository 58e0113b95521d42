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
  on_cpu: device.kind == 'cpu'
  zero: 0
  quads: ceil_div(columns, 4)
assert:
  - {that: C == I * groups, else: "`weight` must have C // groups input channels"}
  - {that: O % groups == 0, else: the output channels must divide into the groups}
  - {that: KH > 0 and KW > 0, else: the filter is empty}
  - {that: OH > 0 and OW > 0, else: the filter is larger than the padded input}
prefer: channels_last
reference: reference.py:conv2d

# Scores are minus an estimate in microseconds, as matmul.yaml explains.
kernels:
  direct:
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last, texture_width, texture_channels]
    score: -I * KH * KW * (0.06 + y.size * 0.0003 / device.multiprocessors)
    specialize: [activation]

  depthwise:
    template: depthwise.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
    exclude: vector and layout == 'texture_channels'
    when: I == 1 and O == C and (not vector or C % 4 == 0)
    params:
      run_length: 4
      channel_quads: ceil_div(C, 4)
      strips: ceil_div(OW, run_length)
      stride_w: stride[1]
      step_w: dilation[1]
    prepack:
      weight: {op: permute, attrs: {axes: [1, 2, 3, 0]}}
    score: 2 if vector else 1
    specialize: [activation, KH, KW, stride_w, step_w]
    workgroup: 128
    grid: ceil_div(N * OH * strips * channel_quads, 128)

  im2col:
    template: im2col.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      share: [memory, shuffle]
      tile: [{m: 32, n: 64}, {m: 16, n: 64}]
    when: share == 'memory' or device.min_subgroup_size >= 4
    params:
      channels: &channels round_up(I, 4)
      depth: &depth KH * KW * channels
      span: min(device.min_subgroup_size, tile.m)
      tiles: ceil_div(columns, 64) * ceil_div(rows, 32) * batches
      suits: tile.m == (32 if tiles >= 128 else 16)
      time: depth * (0.07 + tiles * 0.028 / device.multiprocessors) * (1 if share == 'memory' else 2)
    prepack: &ohwi
      weight: {op: oihw_to_ohwi, attrs: {multiple: 4}}
    score: -time - (0.1 if suits else 0.2)
    specialize: [activation, span]
    workgroup: 64
    grid: &grid ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches

  tiled: &tiled
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8, resident: 2, cost: [3.191, 0.000, 1.1]}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 2, cost: [1.45, 0.15, 1.7]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 8, cost: [0.331, 0.630, 1.6]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [0.757, 0.406, 0.8]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 5, cost: [0.183, 0.529, 0.8]}
    exclude:
      - not vector and tile.name in ('128x128x32', '64x64x32')
      - dtype == 'f16' and tile.name == '128x128x32'
      - dtype == 'f32' and tile.name == '128x128x16' and vector
      - layout == 'texture_channels' and (vector or tile.m > 64)
    when: &fours (groups == 1 and not vector) or (I % 4 == 0 and columns % 4 == 0)
    params: &estimate
      channels: *channels
      depth: *depth
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      load: ceil_div(tiles, device.multiprocessors)
      span: depth
      round: tile.cost[0] * load + tile.cost[1] * ceil_div(load, tile.resident)
      time: round * (ceil_div(span, tile.k) + tile.cost[2])
    prepack: *ohwi
    score: -time * (1 if vector else 1.2)
    specialize: [activation, on_cpu]
    workgroup: &threads tile.m * tile.n // (tile.tm * tile.tn)
    grid: *grid

  pointwise:
    <<: *tiled
    doc: A 1 x 1 filter needs no bounds checks and no prepacking.
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
      tile:
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 2, cost: [1.45, 0.15, 1.7]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 8, cost: [0.331, 0.630, 1.6]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [0.757, 0.406, 0.8]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 5, cost: [0.183, 0.529, 0.8]}
    exclude:
      - vector != (layout == 'channels_last')
      - layout == 'texture_channels' and tile.name not in ('64x64x16', '32x32x32')
    when: KH * KW == 1 and max(padding) == 0 and I % 4 == 0 and columns % 4 == 0
    params:
      <<: *estimate
      pointwise: true
    prepack: {}

  split:
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 6, cost: [0.451, 0.117, 0.0]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4, resident: 2, cost: [0.940, 0.061, 0.2]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 8, cost: [0.224, 0.584, 0.3]}
    exclude: not vector and tile.name == '64x64x32'
    when: [depth > tile.k, *fours]
    params: &split_estimate
      <<: *estimate
      aim: min(device.multiprocessors * tile.resident // tiles, depth // (2 * tile.k), 32)
      chunk: round_up(ceil_div(depth, max(aim, 2)), tile.k)
      splits: ceil_div(depth, chunk)
      load: ceil_div(tiles * splits, device.multiprocessors)
      span: chunk
      adding: 3.2 + splits * (0.05 + batches * rows * columns * 0.0003 / device.multiprocessors)
    prepack: *ohwi
    score: -time * (1 if vector else 1.2) - adding
    scratch: &partial
      partial: splits, batches, rows, 4 * quads
    steps:
      parts:
        template: tiled.wgsl.j2
        specialize: [on_cpu]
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
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [0.300, 0.443, 5.4]}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32, resident: 6, cost: [1.204, 0.000, 2.4]}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32, resident: 3, cost: [0.221, 0.365, 3.8]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [0.231, 0.387, 2.3]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 2, cost: [0.660, 0.031, 1.3]}
    exclude: not vector and tile.m != 64
    when:
      - &fits fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
      - &eights (groups == 1 and not vector) or (I % 8 == 0 and columns % 4 == 0)
    params:
      <<: *estimate
      channels: round_up(I, 8)
      fragment: &fragment 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    prepack: &by_eight
      weight: {op: oihw_to_ohwi, attrs: {multiple: 8}}
    score: -time * (1000 if on_cpu else 1 if vector else 2)
    specialize: [activation, fragment, lanes, on_cpu]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [0.435, 0.078, 1.9]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [0.441, 0.000, 1.0]}
    exclude: not vector and tile.m != 64
    when: [depth > tile.k, *fits, *eights]
    params:
      <<: *split_estimate
      channels: round_up(I, 8)
      fragment: *fragment
      lanes: device.subgroup_size
    prepack: *by_eight
    score: -time * (1000 if on_cpu else 1 if vector else 2) - adding
    scratch: *partial
    steps:
      parts:
        template: fragments.glsl.j2
        specialize: [fragment, lanes, on_cpu]
        workgroup: *subgroups
        grid: *split_grid
      sum: *add_splits
