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
prefer: row_major
reference: reference.py:matmul
check:
  cases:
    - {a: [3, 8], b: [8, 4], residual: [2, 3, 4]}

# A score is minus an estimate in microseconds. The busiest multiprocessor gets `load` workgroups,
# `resident` at a time, and each takes a round for every tile.k of the depth. A tile's `cost` is the
# time of a round's work, that of a round's latency, and the rounds that starting and storing are
# worth. `python -m benchmarks.costs` measures them.
kernels:
  matvec:
    template: matvec.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {rows: 1, threads: 256}
        - {rows: 1, threads: 1024}
        - {rows: 4, threads: 256}
    exclude: not vector and tile.threads > 256
    when: not vector or (K % 8 == 0 and (transpose_b or N % 4 == 0))
    params:
      passes: ceil_div(rows, tile.rows) * batches
      # Column quads in a workgroup; its other threads split K. As many as still fill the device
      # or, with K contiguous, as leave no thread idle.
      room: quads * passes // device.multiprocessors
      filling: 32 if room >= 60 else 16 if room >= 30 else 8 if room >= 15 else 4 if room >= 7 else 2
      busy: 1 if K > 1024 else 2 if K > 512 else 4 if K > 256 else 8 if K > 128 else 32
      width: (max(busy, filling // 2) if transpose_b else filling) * tile.threads // 256
      rounds: ceil_div(K * width, tile.threads * (8 if vector else 1))
      traffic: passes * K * N * (2 if dtype == 'f16' else 4) / device.multiprocessors
      load: ceil_div(ceil_div(quads, width) * passes, device.multiprocessors)
      streaming: traffic * (3.9e-5 if tile.rows == 1 else 5e-5) * (1 if vector else 1.3)
    score: -(0.8 + 0.1 * rounds + load * tile.threads * tile.rows * 0.0004 + streaming)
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8, resident: 8, cost: [3.100, 0.000, 1.2]}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, resident: 8, cost: [1.585, 0.000, 2.2]}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 3, cost: [0.131, 0.773, 1.9]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4, resident: 2, cost: [0.667, 0.347, 1.4]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 3, cost: [0.099, 0.504, 0.5]}
    exclude:
      - not vector and tile.name in ('128x128x32', '64x64x32')
      - dtype == 'f16' and tile.name == '128x128x32'
      - layout == 'texture_width' and (vector or tile.m > 64)
    when: &fours not vector or (K % 4 == 0 and N % 4 == 0)
    params: &estimate
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      load: ceil_div(tiles, device.multiprocessors)
      span: depth
      round: tile.cost[0] * load + tile.cost[1] * ceil_div(load, tile.resident)
      reading: K * N * batches * (9e-5 if dtype == 'f16' else 18e-5) / device.multiprocessors
      time: max(round * (ceil_div(span, tile.k) + tile.cost[2]), reading)
    score: -time * (1 if vector else 1.2)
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
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8, resident: 6, cost: [0.312, 0.568, 0.5]}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4, resident: 2, cost: [0.950, 0.000, 0.4]}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4, resident: 8, cost: [0.273, 0.000, 0.6]}
    exclude: not vector and tile.name == '64x64x32'
    when: [K > tile.k, *fours]
    params: &split_estimate
      <<: *estimate
      aim: min(device.multiprocessors * tile.resident // tiles, depth // (2 * tile.k), 32)
      chunk: round_up(ceil_div(depth, max(aim, 2)), tile.k)
      splits: ceil_div(depth, chunk)
      load: ceil_div(tiles * splits, device.multiprocessors)
      span: chunk
      adding: 3.2 + splits * (0.05 + batches * rows * columns * 0.0003 / device.multiprocessors)
    score: -time * (1 if vector else 1.2) - adding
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [0.386, 0.234, 6.1]}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32, resident: 4, cost: [1.053, 0.000, 2.9]}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32, resident: 3, cost: [0.302, 0.169, 3.3]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 2, cost: [0.259, 0.249, 2.4]}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16, resident: 8, cost: [0.688, 0.000, 1.1]}
    exclude: not vector and tile.m == 128
    when:
      - &fits fragment in device.matrix_sizes and (fragment == 16 or tile.tm * tile.tn <= 512)
      - &eights not vector or (K % 8 == 0 and N % (4 if transpose_b else 8) == 0)
    params:
      <<: *estimate
      fragment: &fragment 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    score: -time * (1000 if on_cpu else 1 if vector else 2.5)
    specialize: [activation, transpose_b, fragment, lanes, on_cpu]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, resident: 2, cost: [0.341, 0.307, 1.8]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32, resident: 3, cost: [0.395, 0.000, 1.7]}
        - {name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32, resident: 3, cost: [0.379, 0.000, 1.3]}
    exclude: not vector and tile.m != 64
    when: [K > tile.k, *fits, *eights]
    params:
      <<: *split_estimate
      fragment: *fragment
      lanes: device.subgroup_size
    score: -time * (1000 if on_cpu else 1 if vector else 2.5) - adding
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
        - {name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 16, resident: 2, cost: [0.831, 0.000, 11.6]}
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [0.418, 0.100, 10.2]}
        - {name: 128x64x64, m: 128, n: 64, k: 64, threads: 128, unroll: 4, resident: 4, cost: [0.726, 0.000, 2.1]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [0.254, 0.253, 1.9]}
        - {name: 64x32x128, m: 64, n: 32, k: 128, threads: 128, unroll: 2, resident: 4, cost: [0.746, 0.024, 1.1]}
    when:
      - &inside rows >= tile.m and N >= tile.n and device.subgroup_size == 32
      - K % 8 == 0 and N % 8 == 0
    params: *estimate
    score: -time
    specialize: [activation, transpose_b]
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
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16, resident: 2, cost: [0.418, 0.100, 10.2]}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8, resident: 2, cost: [0.254, 0.253, 1.9]}
    when: [*inside, batches == 1]
    params:
      <<: *estimate
      padded_depth: round_up(K, tile.k)
      padded_width: round_up(N, 8)
      copying: 6 + (rows + N) * K * 0.00025 / device.multiprocessors
    score: -time - copying
    scratch:
      left: {shape: "prod(a.lead), M, padded_depth", dtype: f16}
      right:
        shape: "...[padded_width, padded_depth] if transpose_b else [padded_depth, padded_width]"
        dtype: f16
    steps:
      left: &pad
        template: pad.wgsl.j2
        params: {side: 0}
        workgroup: 256
        grid: ceil_div(left.vectors, 256)
      right:
        <<: *pad
        params: {side: 1}
        grid: ceil_div(right.vectors, 256)
      product:
        template: workgroup_matrix.glsl.j2
        specialize: [activation, transpose_b]
        workgroup: tile.threads
        grid: *grid
