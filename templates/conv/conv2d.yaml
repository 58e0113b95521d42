op: conv2d
doc: |
  y = activation(conv(x, weight) + bias + residual). Sums are kept in f32.

  A 3 x 3 filter may be applied by Winograd's method, which gives NaN where an input is infinite.
  `variant="conv2d_tiled_*"` avoids it.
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
  - {that: activation != 'clip' or (abs(low) >= 0 and abs(high) >= 0), else: a bound cannot be NaN}
prefer: channels_last
reference: reference.py:conv2d

# Scores are minus an estimate in microseconds, as matmul.yaml explains.
kernels:
  direct:
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last, texture_width, texture_channels]
    score: -3.5 - I * KH * KW * (0.06 + y.size * 0.0003 / device.multiprocessors)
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
      time: (depth + 8) * (0.07 + tiles * 0.028 / device.multiprocessors) * (1 if share == 'memory' else 2)
    prepack: &ohwi
      weight: {op: oihw_to_ohwi, attrs: {multiple: 4}}
    score: -time - (3.6 if suits else 3.7)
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8, resident: 4, cost: [1.51, 3.04, 3.15, 0.295, 4.43, 0, 0]}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 2, cost: [2.45, 2.54, 1.62, 0.0753, 6.13, 0, 0.654]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 2, cost: [5.42, 0.532, 0, 0.971, 5.08, 0, 0.17]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [3.2, 0.912, 0.653, 0.557, 2.46, 0, 0]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 4, cost: [3.49, 0.253, 0.165, 0.487, 1.49, 0, 0.211]}
    exclude:
      - not vector and tile.name in ('128x128x32', '64x64x32')
      - dtype == 'f16' and tile.name == '128x128x32'
      - layout == 'texture_channels' and (vector or tile.m > 64)
    when: &fours (groups == 1 and not vector) or (I % 4 == 0 and columns % 4 == 0)
    params: &estimate
      channels: *channels
      depth: *depth
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      load: ceil_div(tiles, device.multiprocessors)
      span: depth
      rounds: ceil_div(span, tile.k)
      narrow: 0 if vector else 1
      work: (tile.cost[2] + narrow * tile.cost[5]) * load
      latency: (tile.cost[3] + narrow * tile.cost[6]) * ceil_div(load, tile.resident)
      traffic: (N * H * W * C + depth * O) * (2e-6 if dtype == 'f16' else 4e-6) / device.multiprocessors
      time: tile.cost[0] + tile.cost[1] * load + rounds * (work + latency) + tile.cost[4] * traffic
    prepack: *ohwi
    score: -time - 0.1 * narrow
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
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 2, cost: [2.57, 1.93, 1.22, 0.509, 0, 0, 0]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 2, cost: [4.66, 0.418, 0, 0.912, 0.6, 0, 0]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [3.01, 0.878, 0.72, 0.353, 1.42, 0, 0]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 2, cost: [3.31, 0.199, 0.00922, 0.538, 3.18, 0, 0]}
    exclude:
      - vector != (layout == 'channels_last')
      - layout == 'texture_channels' and tile.name not in ('64x64x16', '32x32x32')
    when: KH * KW == 1 and max(padding) == 0 and I % 4 == 0 and columns % 4 == 0
    params:
      <<: *estimate
      pointwise: true
    prepack: {}

  sliced:
    <<: *tiled
    doc: Teams in a workgroup share out the depth, so that few tiles still keep many threads busy.
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 8, tn: 4, slices: 8, resident: 2, cost: [2.25, 1.46, 1.28, 0, 2.99, 0.239, 0.0628]}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4, resident: 2, cost: [2.79, 0.644, 0.483, 0.247, 1.82, 0.0551, 0.0768]}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8, resident: 2, cost: [2.5, 1.05, 0.955, 0, 3.68, 0.121, 0]}
    exclude: not vector and dtype == 'f16'
    workgroup: tile.m * tile.n // (tile.tm * tile.tn) * tile.slices

  split:
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 6, cost: [6.54, 0.632, 0.328, 0.668, 0, 0.0657, 0.23]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4, resident: 2, cost: [5.55, 0.749, 0.856, 0.272, 1.56, 0, 0]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 8, cost: [6.05, 0.212, 0.258, 0.343, 2.85, 0.0276, 0.233]}
    exclude: not vector and tile.name == '64x64x32'
    when: [depth > tile.k, *fours]
    params: &split_estimate
      <<: *estimate
      aim: min(device.multiprocessors * tile.resident // tiles, depth // (2 * tile.k), 32)
      chunk: round_up(ceil_div(depth, max(aim, 2)), tile.k)
      splits: ceil_div(depth, chunk)
      load: ceil_div(tiles * splits, device.multiprocessors)
      span: chunk
    prepack: *ohwi
    score: -time - 0.05 * splits - 0.1 * narrow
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

  winograd:
    doc: 16 multiplications for 2 x 2 results in place of 36.
    template: winograd.wgsl.j2
    axes:
      dtype: [f32]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 16x64x8, m: 16, n: 64, k: 8, tm: 8, tn: 16, resident: 2, cost: [4.08, 1.88, 0.731, 0.406, 0, 0, 0.395]}
        - {name: 16x32x16, m: 16, n: 32, k: 16, tm: 8, tn: 8, resident: 2, cost: [4.13, 1.35, 0.799, 0.556, 0, 0.0571, 0.137]}
    when: &three_by_three
      - KH == 3 and KW == 3 and max(stride + dilation) == 1 and groups == 1 and x.size > 0
      - not vector or O % 4 == 0
    params: &strips
      <<: *estimate
      depth: round_up(I, tile.k)
      strips_across: ceil_div(OW, 8)
      strips_down: ceil_div(OH, 2)
      strips: N * strips_down * strips_across
      tiles: ceil_div(O, tile.n) * ceil_div(4 * strips, tile.m)
      # 128 sums for a thread need the registers of a large GPU.
      spills: 2 if tile.tn > 8 and device.kind != 'discrete' else 1
    prepack:
      weight: {op: winograd_weights, attrs: {block: tile.n, multiple: tile.k}}
    score: -time * spills - 0.1 * narrow
    specialize: [activation, on_cpu]
    workgroup: &teams 16 * tile.m * tile.n // (tile.tm * tile.tn)
    grid: &squares ceil_div(O, tile.n), ceil_div(4 * strips, tile.m)

  winograd_widened:
    doc: Transformed weights lose too much in f16, so each call makes them in f32.
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 16x64x8, m: 16, n: 64, k: 8, tm: 8, tn: 16, resident: 2, cost: [3.44, 1.4, 0.917, 0.595, 1.14, 0, 0.27]}
        - {name: 16x32x16, m: 16, n: 32, k: 16, tm: 8, tn: 8, resident: 2, cost: [3.46, 1.11, 0.941, 0.582, 13.7, 0.132, 0.0638]}
    when: *three_by_three
    params:
      <<: *strips
      channels: depth
      block: tile.n
      blocks: ceil_div(O, tile.n)
      # A dispatch, and 64 bytes for each filter at 15 GB/s for each multiprocessor.
      widening: 3 + depth * O * 0.0043 / device.multiprocessors
    score: -time * spills - widening - 0.1 * narrow
    scratch:
      filters: blocks, depth, 16, block
    steps:
      weights:
        template: winograd_weights.wgsl.j2
        workgroup: 64
        grid: ceil_div(blocks * depth * block, 64)
      product:
        template: winograd.wgsl.j2
        specialize: [activation, on_cpu]
        workgroup: *teams
        grid: *squares

  fragments:
    template: fragments.glsl.j2
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [4.09, 2.39, 0.269, 0.498, 3.94, 0, 0]}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32, resident: 6, cost: [2.11, 2.96, 1.21, 0.0283, 5.56, 0, 0]}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32, resident: 3, cost: [3.48, 1.13, 0.249, 0.322, 5.61, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [2.92, 0.985, 0.241, 0.36, 6.69, 0.339, 0.584]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 2, cost: [2.75, 0.532, 0.251, 0.299, 12, 0, 0]}
    exclude: not vector and tile.m != 64
    when:
      - &fits device.min_subgroup_size == lanes and fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
      - &eights (groups == 1 and not vector) or (I % 8 == 0 and columns % 4 == 0)
    params:
      <<: *estimate
      channels: round_up(I, 8)
      fragment: &fragment 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    prepack: &by_eight
      weight: {op: oihw_to_ohwi, attrs: {multiple: 8}}
    score: -time * (1000 if on_cpu else 1) - 0.1 * narrow
    specialize: [activation, KW, fragment, lanes, on_cpu]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [4.29, 3.22, 0.182, 0.694, 3.85, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [5.68, 1.04, 0.456, 0, 18.7, 0.46, 0.166]}
    exclude: not vector and tile.m != 64
    when: [depth > tile.k, *fits, *eights]
    params:
      <<: *split_estimate
      channels: round_up(I, 8)
      fragment: *fragment
      lanes: device.subgroup_size
    prepack: *by_eight
    score: -time * (1000 if on_cpu else 1) - 0.05 * splits - 0.1 * narrow
    scratch: *partial
    steps:
      parts: &parts
        template: fragments.glsl.j2
        specialize: [KW, fragment, lanes, on_cpu]
        workgroup: *subgroups
        grid: *split_grid
      sum: *add_splits

  padded:
    doc: For channels that are not a multiple of 8, where copying costs less than narrow loads.
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [6.89, 2.59, 0.328, 0.395, 88.5, 0, 0.359]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [5.34, 1.11, 0.292, 0.268, 74.3, 0.136, 0]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 2, cost: [5.06, 0.641, 0.243, 0.297, 69.6, 0.0299, 0.0461]}
    when: [*fits, &whole groups == 1 and (not vector or O % 4 == 0)]
    params:
      <<: *estimate
      channels: round_up(I, 8)
      fragment: *fragment
      lanes: device.subgroup_size
    prepack: *by_eight
    score: -time * (1000 if on_cpu else 1) - 0.1 * narrow
    scratch: &wide
      wide: {shape: "N * H * W, channels", dtype: f16}
    steps:
      pad: &pad
        template: pad_channels.wgsl.j2
        workgroup: 256
        grid: ceil_div(wide.vectors, 256)
      product:
        template: fragments.glsl.j2
        specialize: [activation, KW, fragment, lanes, on_cpu]
        workgroup: *subgroups
        grid: *grid

  padded_split:
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [5.35, 4.76, 0.0774, 0.378, 40.7, 0.0774, 0.378]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [7.81, 1.41, 0.237, 0, 62, 0.237, 0]}
    when: [depth > tile.k, *fits, *whole]
    params:
      <<: *split_estimate
      channels: round_up(I, 8)
      fragment: *fragment
      lanes: device.subgroup_size
    prepack: *by_eight
    score: -time * (1000 if on_cpu else 1) - 0.05 * splits - 0.1 * narrow
    scratch:
      <<: [*wide, *partial]
    steps:
      pad: *pad
      parts: *parts
      sum: *add_splits
