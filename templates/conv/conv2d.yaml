# Most of these kernels treat a convolution as a matrix product. A row is the patch under one output
# pixel, a column is an output channel, and a batch is a group. matmul.yaml introduces the tiles.
op: conv2d
doc: |
  y = activation(conv(x, weight) + bias + residual). Sums are kept in f32.
include: [common/activations.yaml:activation, common/activations.yaml:operands, common/product.yaml:values]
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
fuse:
  - {op: add, input: bias, from: [a, b], along: -3}
  - {op: add, input: residual, from: [a, b]}
values:
  OH: (H + padding[0] + padding[2] - dilation[0] * (KH - 1) - 1) // stride[0] + 1
  OW: (W + padding[1] + padding[3] - dilation[1] * (KW - 1) - 1) // stride[1] + 1
  # The convolution as a product, for each group.
  batches: groups
  rows: N * OH * OW
  columns: O // groups
  work: rows * O * I * KH * KW
assert:
  - {that: C == I * groups, else: "`weight` must have C // groups input channels"}
  - {that: O % groups == 0, else: the output channels must divide into the groups}
  - {that: KH > 0 and KW > 0, else: the filter is empty}
  - {that: OH > 0 and OW > 0, else: the filter is larger than the padded input}
prefer: channels_last
reference: reference.py:conv
typical:
  N: [1, 1, 2, 8, 32]
  H: 7..180
  W: H
  I: 16..1024
  C: I
  O: 16..1024
  KH: [1, 3, 3]
  KW: KH
  stride: [1, 1, 2]
  padding: [0, 1]

each_kernel: {specialize: activation}

parts:
  # The depth runs over the taps and, within each, over the input channels, padded to whole runs.
  patches:
    product: patches.wgsl.j2
    params:
      channels: round_up(I, left_run)
      depth: KH * KW * channels
      elements: N * H * W * C + depth * O
      pointwise: false
      narrow: not vector
    specialize: pointwise
    strided:  # `x` may be some of the channels of a wider image
      x: {run: C, pitch: C, lines: N * H * W}
      residual:
      y:
  # A `vector` variant loads and stores several channels at once. A texture's are always in fours.
  gathered:
    include: patches
    when: (not vector and (groups == 1 or not layout.texture)) or (I % left_run == 0 and columns % 4 == 0)
    prepack:
      weight: {op: oihw_to_ohwi, attrs: {multiple: left_run}}
  # Here the loads are always wide, and `vector` is about the stores.
  aligned_input:
    include: patches
    when: not vector or columns % 4 == 0
    params:
      aligned_input: true
      pointwise: KH * KW == 1 and max(padding) == 0
    prepack:
      weight: {op: oihw_to_ohwi, attrs: {multiple: left_run}}
    specialize: [KW, has_bias, has_residual]
  # A first step copies `x` into `padded_x`, so that any number of channels can be loaded in eights.
  padded_input:
    include: aligned_input
    when: I > 0
    costs:
      micros: {copied_megabyte: 100}
    params:
      first_step: cost.copied_megabyte * (padded_x.size * megabytes)
    scratch:
      padded_x: {shape: "N * H * W, groups * channels", dtype: f16}
    steps:
      pad:
        template: pad_channels.wgsl.j2
        workgroup: 256
        grid: ceil_div(padded_x.vectors, 256)

  # Winograd's method works on squares of 2 x 2 results, four of which make a strip.
  winograd:
    include: [patches, common/product.yaml:runs, common/product/estimates.yaml:tiles]
    when:
      - KH == 3 and KW == 3 and max(stride + dilation) == 1 and groups == 1 and x.size > 0
      - not vector or O % 4 == 0
    costs:
      micros: {round: 16 * tile.m * tile.n * tile.k / 200000}
    params:
      depth: round_up(I, tile.k)
      sums: tile.tm * tile.tn
      kept: sums + 32  # a thread also transforms its patches
      strips_across: ceil_div(OW, 8)
      strips_down: ceil_div(OH, 2)
      strips: N * strips_down * strips_across
      tiles: ceil_div(O, tile.n) * ceil_div(4 * strips, tile.m)
  winograd_step:
    template: winograd.wgsl.j2
    workgroup: 16 * tile.m * tile.n // (tile.tm * tile.tn)
    grid: ceil_div(O, tile.n), ceil_div(4 * strips, tile.m)

kernels:
  direct:
    doc: One thread for each result. It serves every shape and layout.
    template: direct.wgsl.j2
    strided: [x, residual, y]
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last, texture_width, texture_channels]
    costs:
      micros:
        launch: 3
        latency: 0.1  # of one step of a thread's sum
        product: 0.001  # for a multiprocessor to load and multiply two elements
    score: -cost.launch - I * KH * KW * (cost.latency + y.size * cost.product / device.multiprocessors)

  depthwise:
    doc: For a filter of its own on each channel, where there is no product to tile.
    template: depthwise.wgsl.j2
    strided:
      x: {run: C, pitch: C, lines: N * H * W}
      residual:
      y:
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
    exclude: vector and layout == 'texture_channels'
    when: I == 1 and O == C and (not vector or C % 4 == 0)
    params:
      run_length: 4 if lanes == 4 else 8
      lanes: 4 if vector or layout.texture else 1
      channel_groups: ceil_div(C, lanes)
      down: >-
        not layout.texture and C < (8 if lanes == 1 else 16)
        and 2 * round_up(OH, run_length) * OW <= 3 * round_up(OW, run_length) * OH
      strips_down: ceil_div(OH, run_length) if down else OH
      strips_across: OW if down else ceil_div(OW, run_length)
      lines: KW if down else KH
      run_taps: KH if down else KW
      run_stride: stride[0] if down else stride[1]
      run_step: dilation[0] if down else dilation[1]
    prepack:
      weight: {op: permute, attrs: {axes: [1, 2, 3, 0]}}
    score: 2 if vector else 1  # above every estimate
    specialize: [down, lines, run_taps, run_stride, run_step]
    workgroup: 128
    grid: ceil_div(N * strips_down * strips_across * channel_groups, 128)

  depthwise_tiles:
    doc: The same through workgroup memory, for large filters, or too few pixels to hide a load's latency.
    template: depthwise_tiles.wgsl.j2
    strided:
      x: {run: C, pitch: C, lines: N * H * W}
      residual:
      y:
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
    when: I == 1 and O == C and C % 4 == 0 and x.size > 0
    params:
      side: 8
      tile_quads: 2
      run_length: 2
      stride_h: stride[0]
      stride_w: stride[1]
      step_h: dilation[0]
      step_w: dilation[1]
      patch_h: (side - 1) * stride_h + (KH - 1) * step_h + 1
      patch_w: (side - 1) * stride_w + (KW - 1) * step_w + 1
      # The rows that neighbouring threads read start in different banks.
      pitch: (patch_w | 1) * tile_quads if stride_h % 2 == 1 else patch_w * tile_quads + 1
      held: KH * KW * tile_quads + patch_h * pitch
      tiles_across: ceil_div(OW, side)
      tiles: ceil_div(OH, side) * tiles_across
      loaded: N * C * tiles * patch_h * patch_w
      few: loaded <= 11000 * device.multiprocessors
      # Each load serves many products, the tiles are mostly full, and several fit a multiprocessor.
      shared_well: 8 * loaded <= work and 2 * tiles * side * side <= 3 * OH * OW and held <= 1280
    prepack:
      weight: {op: permute, attrs: {axes: [1, 2, 3, 0]}}
    score: 3 if (few or shared_well) and device.kind != 'cpu' else 0.5
    specialize: [KH, KW, stride_h, stride_w, step_h, step_w, patch_h, patch_w, pitch, held, has_bias, has_residual]
    workgroup: side * side * tile_quads // run_length
    grid: ceil_div(C, 4 * tile_quads), tiles, N

  grouped:
    doc: For groups of a few channels, which would leave most of any tile empty.
    include: common/product/estimates.yaml:rounds
    template: grouped.wgsl.j2
    strided: [residual, y]
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
    when: I % 4 == 0 and columns % 4 == 0 and columns <= 32
    costs:
      counts: {resident: 4}
    params:
      run_length: 8
      strips: ceil_div(OW, run_length)
      stride_w: stride[1]
      step_w: dilation[1]
      workgroups: ceil_div(N * OH * strips * (O // 4), 128)
      rounds: KH * KW * I // 4
      elements: x.size
      narrow: O < 32  # a subgroup's loads are scattered
    prepack:
      weight: {op: permute, attrs: {axes: [1, 2, 3, 0]}}
    specialize: [KW, stride_w, step_w]
    workgroup: 128
    grid: workgroups

  im2col:
    doc: 64 threads with an output channel each, which share their patches.
    include: [gathered, common/product.yaml:runs]
    template: im2col.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      share: [memory, shuffle]
      tile: [{m: 32, n: 64}, {m: 16, n: 64}]
    when: share == 'memory' or device.min_subgroup_size >= 4
    costs:
      per: share
      micros:
        launch: 3
        latency: 0.1  # of one step of the depth
        tile: 0.03  # the work of that step, for 32 x 64 results
        wrong_height: 0.1
    params:
      vector: false
      even: false
      span: min(device.min_subgroup_size, tile.m)
      tiles: ceil_div(columns, 64) * ceil_div(rows, 32) * batches
      suits: tile.m == (32 if tiles >= 128 else 16)
      time: (depth + 8) * (cost.latency + tiles * cost.tile / device.multiprocessors)
    score: -time - (cost.launch if suits else cost.launch + cost.wrong_height)
    specialize: span
    workgroup: 64
    grid: ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches

  tiled:
    doc: The register-tiled product, on patches that are gathered as they are needed.
    include: [gathered, common/product.yaml:tiled]
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude:
      - not vector and tile.name in ('128x128x32', '64x64x32')
      - dtype == 'f16' and tile.name == '128x128x32'
      - layout == 'texture_channels' and (vector or tile.m > 64)

  pointwise:
    doc: A 1 x 1 filter needs no bounds checks and no prepacking.
    include: [patches, common/product.yaml:tiled]
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
      vector: [true, false]
      tile:
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude:
      - vector != (layout == 'channels_last')
      - layout == 'texture_channels' and tile.name not in ('64x64x16', '32x32x32')
    when: KH * KW == 1 and max(padding) == 0 and I % 4 == 0 and columns % 4 == 0
    params: {pointwise: true}

  sliced:
    doc: Teams in a workgroup share out the depth, so that few tiles still keep many threads busy.
    include: [gathered, common/product.yaml:sliced]
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 8, tn: 4, slices: 8}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8}
    exclude: not vector and dtype == 'f16'

  ragged:
    doc: Wide loads for any number of output channels, and a tile for very few.
    include: [aligned_input, common/product.yaml:sliced]
    when: I % 4 == 0
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [false]
      tile:
        - {name: 64x16x32, m: 64, n: 16, k: 32, tm: 4, tn: 4, slices: 2}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 8, slices: 2}
    exclude: dtype == 'f16' and tile.n > 16

  split:
    doc: Several workgroups share out the depth, for a small image with many channels.
    include: [gathered, common/product.yaml:split]
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude: not vector and tile.name == '64x64x32'

  winograd:
    doc: 16 multiplications for 2 x 2 results in place of 36.
    include: [winograd, winograd_step]
    axes:
      dtype: [f32]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 16x64x8, m: 16, n: 64, k: 8, tm: 8, tn: 16}
        - {name: 16x32x16, m: 16, n: 32, k: 16, tm: 8, tn: 8}
    prepack:
      weight: {op: winograd_weights, attrs: {block: tile.n, multiple: tile.k}}

  winograd_widened:
    doc: Transformed weights lose too much in f16, so each call makes them in f32.
    include: winograd
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 16x64x8, m: 16, n: 64, k: 8, tm: 8, tn: 16}
        - {name: 16x32x16, m: 16, n: 32, k: 16, tm: 8, tn: 8}
    costs:
      micros:
        weights_launch: 3
        filter: 0.005  # for a multiprocessor to transform one
    params:
      channels: depth
      block: tile.n
      blocks: ceil_div(O, tile.n)
      other_steps: cost.weights_launch + depth * O * cost.filter / device.multiprocessors
    scratch:
      filters: blocks, depth, 16, block
    steps:
      weights:
        template: winograd_weights.wgsl.j2
        workgroup: 64
        grid: ceil_div(blocks * depth * block, 64)
      product: {include: winograd_step}

  fragments:
    include: [gathered, common/product.yaml:fragments]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 16, tn: 32}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16}
    exclude: not vector and tile.m != 64
    specialize: KW

  fragments_split:
    include: [gathered, common/product.yaml:fragments_split]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
    exclude: not vector and tile.m != 64
    specialize: KW

  mma:
    include: [aligned_input, common/product.yaml:mma]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 160x128x64, m: 160, n: 128, k: 64, slices: 2}
        - {name: 96x128x64, m: 96, n: 128, k: 64, slices: 1}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    exclude: not vector and tile.n > 32
    when: I % 8 == 0

  mma_split:
    include: [aligned_input, common/product.yaml:mma_split]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true]
    when: I % 8 == 0

  padded_mma:
    doc: "`mma` for channels that are not a multiple of 8, where copying costs less than narrow loads."
    include: [padded_input, common/product.yaml:mma]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}

  padded:
    doc: The same copy, for any tensor cores.
    include: [padded_input, common/product.yaml:fragments]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16}
    exclude: vector and tile.m != 64

  padded_split:
    doc: The same copy, with the depth shared out among workgroups.
    include: [padded_input, common/product.yaml:fragments_split]
    axes:
      dtype: [f16]
      layout: [channels_last]
      vector: [false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}

  staged:
    doc: "`direct` and its epilogue apart, for a device that cannot bind all five operands at once."
    score: -1e30
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
    scratch:
      sums: N, O, OH, OW
    steps:
      sum: {template: direct.wgsl.j2, writes: sums, workgroup: 128}
      finish: {template: finish.wgsl.j2, workgroup: 128}
