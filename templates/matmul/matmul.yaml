op: matmul
doc: |
  y = activation(a @ b + bias + residual). Leading dimensions broadcast, and sums are kept in f32.
inputs:
  a: {shape: "..., M, K", broadcast: true}
  b: {shape: "..., b_rows, b_columns", broadcast: true, doc: "[K, N], or [N, K] with `transpose_b`."}
  bias: {shape: N, layout: row_major, optional: true}
  residual: {shape: "..., M, N", optional: true}
outputs:
  y: ..., M, N
attrs:
  transpose_b: {type: bool, default: false, doc: "`b` is [N, K], as a linear layer keeps its weight."}
  activation: {type: enum, values: [none, relu, clip, gelu, silu, sigmoid, tanh], default: none}
  low: {type: f32, default: 0.0, doc: The lower bound of `clip`.}
  high: {type: f32, default: 6.0, doc: The upper bound of `clip`.}
fuse:
  - {op: add, input: bias, from: [a, b], along: -1}
  - {op: add, input: residual, from: [a, b]}
  - {op: relu, set: {activation: relu}}
  - {op: clip, set: {activation: clip}, take: [low, high]}
  - {op: gelu, set: {activation: gelu}}
  - {op: silu, set: {activation: silu}}
  - {op: sigmoid, set: {activation: sigmoid}}
  - {op: tanh, set: {activation: tanh}}
values:
  N: b_rows if transpose_b else b_columns
  # The product that the kernels compute. One `b` for every batch makes them one tall matrix.
  tall: prod(b.lead) == 1 and prod(a.lead) == prod(...)
  batches: 1 if tall else prod(...)
  rows: M * prod(...) if tall else M
  columns: N
  depth: K
  on_cpu: device.kind == 'cpu'
  zero: 0
  quads: ceil_div(N, 4)
assert:
  - that: K == (b_columns if transpose_b else b_rows)
    else: the inner dimensions of `a` and `b` differ
  - {that: activation != 'clip' or (abs(low) >= 0 and abs(high) >= 0), else: a bound cannot be NaN}
prefer: row_major
reference: reference.py:matmul
check:
  cases:
    - {a: [3, 8], b: [8, 4], residual: [2, 3, 4]}

# A score is minus an estimate in microseconds. The busiest multiprocessor gets `load` workgroups,
# `resident` at a time, and each takes a round for every tile.k of the depth. A tile's `cost` lists
# the time of: the call, a workgroup, a round's work, a round's latency, a megabyte of input for each
# multiprocessor, and what narrow loads add to the work and to the latency. `benchmarks/costs.py`
# fits them, and needs each score to be linear in them.
kernels:
  matvec:
    template: matvec.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 1x256, rows: 1, threads: 256, resident: 8, cost: [3.98, 0.118, 0, 0.135, 11.3, 0, 0]}
        - {name: 1x1024, rows: 1, threads: 1024, resident: 2, cost: [4.37, 0.464, 0, 0.491, 11, 0, 0]}
        - {name: 4x256, rows: 4, threads: 256, resident: 2, cost: [3.8, 1.02, 0, 0.234, 10, 0, 0]}
    exclude: not vector and tile.threads > 256
    when: not vector or (K % 8 == 0 and (transpose_b or N % 4 == 0))
    params:
      passes: ceil_div(rows, tile.rows) * batches
      # Column quads in a workgroup; its other threads split K. As many as still fill the device
      # or, with K contiguous, as leave no thread idle.
      room: quads * passes // device.multiprocessors
      filling: 32 if room >= 60 else 16 if room >= 30 else 8 if room >= 15 else 4 if room >= 7 else 2
      busy: 1 if K > 1024 else 2 if K > 512 else 4 if K > 256 else 8 if K > 128 else 32
      width: >-
        max(busy, filling // 2) * tile.threads // 256 if transpose_b
        else filling * (2 if tile.threads > 256 else 1)
      load: ceil_div(ceil_div(quads, width) * passes, device.multiprocessors)
      rounds: ceil_div(K * width, tile.threads * (8 if vector else 1))
      narrow: &narrow 0 if vector else 1
      work: &work (tile.cost[2] + narrow * tile.cost[5]) * load
      latency: &latency (tile.cost[3] + narrow * tile.cost[6]) * ceil_div(load, tile.resident)
      megabytes: &megabytes (2e-6 if dtype == 'f16' else 4e-6) / device.multiprocessors
      # What the cache cannot hold costs three times as much, and more in short pieces.
      spilled: max(K * N * batches * megabytes - 0.2, 0) * (2 if transpose_b or width >= 16 else 2.6)
      # With several rows the sums set the pace, and f16 has twice as many for each byte.
      pace: (2 if dtype == 'f16' and tile.rows > 1 else 1) + tile.rows / (4 * width)
      traffic: passes * K * N * megabytes * pace + spilled
      time: &time tile.cost[0] + tile.cost[1] * load + rounds * (work + latency) + tile.cost[4] * traffic
    # Idle rows cost a large GPU nothing, so the fit cannot see what they cost a small one.
    score: -time * (2 if rows == 1 and tile.rows > 1 else 1)
    specialize: [activation, transpose_b, width]
    workgroup: tile.threads
    grid: ceil_div(quads, width), ceil_div(rows, tile.rows), batches

  tiled: &tiled
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, texture_width]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8, resident: 6, cost: [1.83, 3.82, 2.94, 0.15, 30.6, 0, 0]}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 2, cost: [3.09, 2.9, 1.29, 0.224, 66.1, 0.346, 0.0497]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 2, cost: [5.67, 0.645, 0.054, 0.764, 73, 0.0296, 0.0377]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [3.53, 1.32, 0.652, 0.432, 0, 0.1, 0.247]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 4, cost: [3.59, 0.227, 0.181, 0.328, 11, 0.0567, 0.178]}
    exclude:
      - not vector and tile.name == '128x128x32'
      - dtype == 'f16' and tile.name == '128x128x32'
      - layout == 'texture_width' and (vector or tile.name not in ('64x64x16', '32x32x32'))
    when: &fours not vector or (K % 4 == 0 and N % 4 == 0)
    params: &estimate
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      load: ceil_div(tiles, device.multiprocessors)
      span: depth
      rounds: ceil_div(span, tile.k)
      narrow: *narrow
      work: *work
      latency: *latency
      megabytes: *megabytes
      traffic: K * (rows + N) * batches * megabytes
      time: *time
    score: -time - 0.1 * narrow
    specialize: [activation, transpose_b, on_cpu]
    workgroup: &threads tile.m * tile.n // (tile.tm * tile.tn)
    grid: &grid ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches
    tune:
      tile:
        - {m: [64, 128], n: [64, 128], k: 32, tm: [4, 8], tn: 4}

  sliced:
    <<: *tiled
    doc: Teams in a workgroup share out K, so that few tiles still keep many threads busy.
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 48x64x32, m: 48, n: 64, k: 32, tm: 12, tn: 4, slices: 2, resident: 3, cost: [3.76, 0.864, 0.53, 0.515, 22.8, 0.00203, 0.0272]}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4, resident: 2, cost: [2.88, 0.539, 0.454, 0.238, 7.06, 0.0968, 0.104]}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8, resident: 1, cost: [2.54, 0.893, 0.501, 0.501, 11.3, 0.0896, 0.0896]}
    exclude: not vector and dtype == 'f16'
    workgroup: tile.m * tile.n // (tile.tm * tile.tn) * tile.slices
    tune: {}

  split:
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 6, cost: [7.14, 0.714, 0.384, 0.486, 0, 0, 0.225]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4, resident: 2, cost: [5.13, 0.993, 0.738, 0.42, 7.08, 0, 0]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 8, cost: [6.03, 0.282, 0.23, 0.282, 6.25, 0.0723, 0.208]}
    exclude: not vector and tile.name == '64x64x32'
    when: [K > tile.k, *fours]
    params: &split_estimate
      <<: *estimate
      aim: min(device.multiprocessors * tile.resident // tiles, depth // (2 * tile.k), 32)
      chunk: round_up(ceil_div(depth, max(aim, 2)), tile.k)
      splits: ceil_div(depth, chunk)
      load: ceil_div(tiles * splits, device.multiprocessors)
      span: chunk
    score: -time - 0.05 * splits - 0.1 * narrow
    scratch: &partial
      partial: splits, batches, rows, 4 * quads
    steps:
      parts:
        template: tiled.wgsl.j2
        specialize: [transpose_b, on_cpu]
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
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [3.42, 3.22, 0.31, 0.36, 20.6, 0, 0]}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32, resident: 6, cost: [1.3, 3.36, 1.11, 0.0401, 14.5, 0, 0]}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32, resident: 3, cost: [3.15, 1.25, 0.307, 0.142, 9.7, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [2.9, 1.05, 0.29, 0.208, 7.77, 0.443, 0.388]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 2, cost: [2.78, 0.579, 0.313, 0.184, 10.5, 0.208, 0.467]}
    exclude: not vector and tile.m == 128
    when:
      - &fits device.min_subgroup_size == lanes and fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
      - &eights not vector or (K % 8 == 0 and N % (4 if transpose_b else 8) == 0)
    params:
      <<: *estimate
      fragment: &fragment 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    score: -time * (1000 if on_cpu else 1) - 0.1 * narrow
    specialize: [activation, transpose_b, fragment, lanes, on_cpu]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [2.75, 4.36, 0, 1.03, 0, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [5.41, 1.15, 0.44, 0, 15.6, 0.384, 0.296]}
        - {name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32, resident: 3, cost: [5.34, 0.555, 0.458, 0, 19.5, 0, 0]}
    exclude: not vector and tile.m != 64
    when: [K > tile.k, *fits, *eights]
    params:
      <<: *split_estimate
      fragment: *fragment
      lanes: device.subgroup_size
    score: -time * (1000 if on_cpu else 1) - 0.05 * splits - 0.1 * narrow
    scratch: *partial
    steps:
      parts:
        template: fragments.glsl.j2
        specialize: [transpose_b, fragment, lanes, on_cpu]
        workgroup: *subgroups
        grid: *split_grid
      sum: *add_splits

  workgroup_matrix:
    template: workgroup_matrix.glsl.j2
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 16, resident: 2, cost: [0.786, 10.3, 0.766, 0, 31.5, 0.224, 0]}
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [1.64, 5.43, 0.297, 0.282, 8.64, 0, 0.13]}
        - {name: 128x64x64, m: 128, n: 64, k: 64, threads: 128, unroll: 4, resident: 1, cost: [2.7, 2.52, 0.278, 0.278, 16.4, 0.135, 0.135]}
        - {name: 96x96x64, m: 96, n: 96, k: 64, threads: 128, unroll: 4, resident: 2, cost: [2.42, 3.05, 0.572, 0, 20.8, 0.283, 0.0033]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [3.21, 1.19, 0.204, 0.217, 8.94, 0.099, 0]}
        - {name: 64x32x128, m: 64, n: 32, k: 128, threads: 128, unroll: 2, resident: 8, cost: [2.25, 1.56, 0.555, 0.0375, 6.11, 0.219, 0]}
    when:
      - &inside rows >= tile.m and N >= tile.n and device.subgroup_size == 32
      - K % 8 == 0 and N % 8 == 0
    params:
      <<: *estimate
      # Constant strides gain a sixth, and cost a pipeline for each size. So they are for weights.
      fixed: tall and K > 0 and K % 64 == 0 and N % 64 == 0
      fixed_depth: K if fixed else 0
      fixed_width: N if fixed else 0
      narrow: 0 if fixed else 1
      unroll: max(K // tile.k // ceil_div(rounds, 4 * tile.unroll), 1) if fixed else tile.unroll
    score: -time
    specialize: [activation, transpose_b, fixed_depth, fixed_width, unroll]
    workgroup: tile.threads
    grid: *grid
    tune:
      tile:
        - {m: [64, 128], n: [64, 128], k: [64, 128], threads: [128, 256], unroll: 4}

  padded:
    doc: For sizes that are not multiples of 8, where copying costs less than narrow loads.
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [1.21, 10.1, 0.211, 0.37, 180, 0, 0]}
        - {name: 96x96x64, m: 96, n: 96, k: 64, threads: 128, unroll: 4, resident: 1, cost: [2.93, 5.54, 0.363, 0.363, 169, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [3.66, 2.36, 0.19, 0.288, 158, 0, 0]}
    when: [*inside, batches == 1]
    params:
      <<: *estimate
      narrow: 0
      padded_depth: round_up(K, tile.k)
      padded_width: N if transpose_b else round_up(N, 8)
      copies_a: padded_depth != K
      copies_b: copies_a or padded_width != N
      traffic: K * (rows * (1 if copies_a else 0.3) + N * (1 if copies_b else 0.3)) * megabytes
      unroll: tile.unroll
    score: -time
    scratch:
      left: {shape: "rows if copies_a else 0, padded_depth", dtype: f16}
      right:
        shape: >-
          (N if transpose_b else padded_depth) if copies_b else 0,
          padded_depth if transpose_b else padded_width
        dtype: f16
    steps:
      pad:
        template: pad.wgsl.j2
        workgroup: 256
        grid: ceil_div(left.size + right.size, 8 * 256)
      product:
        template: workgroup_matrix.glsl.j2
        specialize: [activation, transpose_b, copies_a, copies_b, unroll]
        workgroup: tile.threads
        grid: *grid
