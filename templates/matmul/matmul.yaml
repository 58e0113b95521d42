op: matmul
doc: |
  y = activation(a @ b + bias + residual). Leading dimensions broadcast, and sums are kept in f32.
inputs:
  a: {shape: "..., M, K", broadcast: true}
  b: {shape: "..., b_rows, b_columns", broadcast: true, doc: "[K, N], or [N, K] with `transpose_b`."}
  bias: {shape: N, optional: true}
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
  batches: 1 if prod(b.lead) == 1 else prod(...)
  rows: M * prod(...) if prod(b.lead) == 1 else M
  columns: N
  depth: K
  quads: ceil_div(N, 4)
assert:
  - that: K == (b_columns if transpose_b else b_rows)
    else: the inner dimensions of `a` and `b` differ
prefer: row_major
reference: reference.py:matmul

kernels:
  matvec:
    template: matvec.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      height: [1, 4]
      vector: [true, false]
    when: not vector or (K % 8 == 0 and (transpose_b or N % 4 == 0))
    params:
      # Column quads in a workgroup. The rest of its threads split K.
      width: (1 if K > 2048 else 2 if K > 1024 else 4 if K > 512 else 8 if K > 128 else 32) if transpose_b else (16 if N > 16384 else 8 if N > 4096 else 4 if N > 1024 else 2)
    specialize: [activation, transpose_b, width]
    workgroup: 256
    grid: ceil_div(quads, width), ceil_div(rows, height), batches

  tiled: &tiled
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile: #TILED
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8, stages: 2}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 4, tn: 4, stages: 1}
    when: not vector or (K % 4 == 0 and N % 4 == 0)
    specialize: [activation, transpose_b]
    workgroup: &threads tile.m * tile.n // (tile.tm * tile.tn)
    grid: &grid ceil_div(columns, tile.n), ceil_div(rows, tile.m), batches

  split:
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile: #SPLIT
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 4, tn: 4, stages: 1, resident: 4}
    when: [not vector or (K % 4 == 0 and N % 4 == 0), K > tile.k]
    params: &split_params
      tiles: ceil_div(columns, tile.n) * ceil_div(rows, tile.m) * batches
      wanted: max(2, min(device.multiprocessors * tile.resident // max(tiles, 1), depth // (2 * tile.k), 32))
      chunk: round_up(ceil_div(depth, wanted), tile.k)
      splits: ceil_div(depth, chunk)
    scratch: &partial
      partial: splits, batches, rows, 4 * quads
    steps:
      parts:
        template: tiled.wgsl.j2
        specialize: [transpose_b]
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
      tile: #FRAG
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64, stages: 2}
    when: &fragments_when
      - fragment in device.matrix_sizes
      - tile.tm * tile.tn <= 16 * fragment * fragment
      - not vector or (K % 8 == 0 and (N % 8 == 0 or (transpose_b and N % 4 == 0)))
    params: &fragment_params
      fragment: 16 if 16 in device.matrix_sizes else 8
      lanes: device.subgroup_size
    specialize: [activation, transpose_b, fragment, lanes]
    workgroup: &subgroups tile.m * tile.n // (tile.tm * tile.tn) * lanes
    grid: *grid

  fragments_split:
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true]
      tile: #FSPLIT
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 32, tn: 32, stages: 2, resident: 4}
    when: *fragments_when
    params:
      <<: [*split_params, *fragment_params]
    scratch: *partial
    steps:
      parts:
        template: fragments.glsl.j2
        specialize: [transpose_b, fragment, lanes]
        workgroup: *subgroups
        grid: *split_grid
      sum: *add_splits

  workgroup_matrix:
    template: workgroup_matrix.glsl.j2
    axes:
      dtype: [f16]
      layout: [row_major]
      tile: #WGM
        - {name: 128x256x64, m: 128, n: 256, k: 64, threads: 256, unroll: 8}
    when: K % 8 == 0 and N % 8 == 0 and rows >= tile.m and N >= tile.n
    specialize: [activation, transpose_b]
    workgroup: tile.threads
    grid: *grid
