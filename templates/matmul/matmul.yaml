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
        - {name: 1x256, rows: 1, threads: 256, resident: 8, cost: [4.35, 0.0361, 0.0107, 0.0936, 13.2, 0, 0]}
        - {name: 1x1024, rows: 1, threads: 1024, resident: 2, cost: [4.93, 0.112, 0, 0.607, 11.2, 0, 0]}
        - {name: 4x256, rows: 4, threads: 256, resident: 2, cost: [4.13, 1.03, 0, 0.192, 17, 0, 0]}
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
      traffic: passes * K * N * megabytes + spilled
      time: &time tile.cost[0] + tile.cost[1] * load + rounds * (work + latency) + tile.cost[4] * traffic
    score: -time
    specialize: [activation, transpose_b, width]
    workgroup: tile.threads
    grid: ceil_div(quads, width), ceil_div(rows, tile.rows), batches

  tiled:
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, texture_width]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8, resident: 2, cost: [2.1, 3.69, 2.84, 0.275, 70.1, 0, 0]}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 3, cost: [2.16, 4, 1.17, 0.237, 102, 0.271, 0.175]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 4, cost: [5.88, 1.06, 0.239, 0.487, 12.1, 0.0338, 0.243]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [4.06, 1.5, 0.643, 0.355, 0.575, 0.145, 0.171]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 4, cost: [4.08, 0.254, 0.182, 0.325, 0, 0.0463, 0.181]}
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

  split:
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 6, cost: [7.02, 0.887, 0.321, 0.594, 0, 0.0374, 0.162]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4, resident: 2, cost: [5.22, 1.29, 0.683, 0.547, 7.59, 0, 0]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 8, cost: [6.4, 0.343, 0.248, 0.241, 0, 0.041, 0.222]}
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [3.79, 3, 0.316, 0.339, 24.1, 0, 0]}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32, resident: 8, cost: [1.25, 3.69, 1.07, 0.0984, 0, 0, 0]}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32, resident: 3, cost: [3.37, 1.34, 0.284, 0.155, 12.6, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [3.27, 1.11, 0.285, 0.181, 17.4, 0.352, 0.485]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 2, cost: [3.09, 0.557, 0.317, 0.174, 10.4, 0.197, 0.523]}
    exclude: not vector and tile.m == 128
    when:
      - &fits fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [3.33, 4.15, 0.0715, 0.91, 0, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [5.82, 1.13, 0.461, 0, 5.38, 0.332, 0.474]}
        - {name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32, resident: 3, cost: [5.95, 0.522, 0.42, 0, 23.6, 0, 0]}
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
        - {name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 16, resident: 1, cost: [2.25, 10.5, 0.342, 0.342, 78.5, 0.108, 0.108]}
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [2.96, 4.98, 0.364, 0.148, 37.7, 0, 0.138]}
        - {name: 128x64x64, m: 128, n: 64, k: 64, threads: 128, unroll: 4, resident: 1, cost: [3.05, 2.7, 0.266, 0.266, 18.5, 0.133, 0.133]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [3.69, 1.08, 0.296, 0.0476, 12, 0.0376, 0.127]}
        - {name: 64x32x128, m: 64, n: 32, k: 128, threads: 128, unroll: 2, resident: 8, cost: [2.81, 1.39, 0.53, 0.0281, 3.49, 0.24, 0.00316]}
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [2.85, 10.6, 0.223, 0.336, 166, 0, 0]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [5.98, 2.24, 0.267, 0.179, 102, 0, 0]}
    when: [*inside, batches == 1]
    params:
      <<: *estimate
      narrow: 0
      padded_depth: round_up(K, tile.k)
      padded_width: round_up(N, 8)
      unroll: tile.unroll
    score: -time
    scratch:
      left: {shape: "prod(a.lead), M, padded_depth", dtype: f16}
      right:
        shape: "...[padded_width, padded_depth] if transpose_b else [padded_depth, padded_width]"
        dtype: f16
    steps:
      pad:
        template: pad.wgsl.j2
        workgroup: 256
        grid: ceil_div(left.vectors + right.vectors, 256)
      product:
        template: workgroup_matrix.glsl.j2
        specialize: [activation, transpose_b, unroll]
        workgroup: tile.threads
        grid: *grid
