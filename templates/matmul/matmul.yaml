# How a fast op is put together:
#
# 1. The signature says what the op computes, and derives the names that its kernels share.
# 2. No one kernel is fast at every shape, so there are several. Each has axes, and is built once for
#    each combination of their values.
# 3. `when` says where a variant is correct. Of those that are, the one with the best `score` runs.
#    Here a score is an estimate of the time, which common/product.yaml works out from the tile and
#    from costs measured on the device.
#
# Start with `tiled`. Each later kernel serves shapes or hardware that it serves badly.
op: matmul
doc: |
  y = activation(a @ b + bias + residual). Leading dimensions broadcast, and sums are kept in f32.
include: [common/activations.yaml:activation, common/product.yaml:values]
inputs:
  a: {shape: "..., M, K", broadcast: true}
  b: {shape: "..., b_rows, b_columns", broadcast: true, doc: "[K, N], or [N, K] with `transpose_b`."}
  bias: {shape: N, layout: row_major, optional: true}
  residual: {shape: "..., M, N", optional: true}
outputs:
  y: ..., M, N
attrs:
  transpose_b: {type: bool, default: false, doc: "`b` is [N, K], as a linear layer keeps its weight."}
fuse:  # A graph folds these into the product, and then an activation.
  - {op: add, input: bias, from: [a, b], along: -1}
  - {op: add, input: residual, from: [a, b]}
values:
  N: b_rows if transpose_b else b_columns
  # The product that the kernels compute. One `b` for every batch makes them one tall matrix.
  tall: prod(b.lead) == 1 and prod(a.lead) == prod(...)
  batches: 1 if tall else prod(...)
  rows: M * prod(...) if tall else M
  columns: N
  depth: K
  work: batches * rows * N * K  # multiply-adds, so that long batches are submitted in parts
assert:
  - that: K == (b_columns if transpose_b else b_rows)
    else: the inner dimensions of `a` and `b` differ
prefer: row_major
reference: reference.py:matmul
typical:  # the calls that `shaderloom tune --fit` times
  ...: [1, 1, 1, 1, 1, 1, 4, 32]
  K: 32..8192
  b_rows: 32..8192
  b_columns: 32..8192
  transpose_b: [false, true]
check:
  cases:
    - {a: [3, 8], b: [8, 4], residual: [2, 3, 4]}

parts:
  # Wide loads must not straddle two rows.
  loads_of_four:
    when: not vector or (K % 4 == 0 and N % 4 == 0)
  loads_of_eight:
    when: not vector or (K % 8 == 0 and N % (4 if transpose_b else 8) == 0)

  # With VK_NV_cooperative_matrix2, a tile at the edge slides back inside, so it has to fit.
  workgroup_matrices:
    include: common/product.yaml:tensor_cores
    when: rows >= tile.m and N >= tile.n and device.subgroup_size == 32
    params: {threads: tile.threads}

kernels:
  tiled:
    doc: Tiles of both operands pass through workgroup memory, and sums stay in registers.
    include: [loads_of_four, common/product.yaml:registers, common/product.yaml:dispatch]
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, texture_width]
      vector: [true, false]  # the narrow variants serve the sizes that the others cannot
      tile:  # A large tile reads less for each result, and a small one fills the device sooner.
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude:  # combinations that are not worth building
      - tile.name == '128x128x32' and (dtype == 'f16' or not vector)
      - layout == 'texture_width' and (vector or tile.name not in ('64x64x16', '32x32x32'))
    specialize: [activation, transpose_b, on_cpu]  # the driver removes the branches on these
    tune:  # further tiles, which only `shaderloom tune` builds
      tile:
        - {m: [64, 128], n: [64, 128], k: 32, tm: [4, 8], tn: 4}

  sliced:
    doc: Teams in a workgroup share out K, so that few tiles still keep many threads busy.
    include: [loads_of_four, common/product.yaml:sliced, common/product.yaml:dispatch]
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 48x64x32, m: 48, n: 64, k: 32, tm: 12, tn: 4, slices: 2}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8}
    exclude: not vector and dtype == 'f16'
    specialize: [activation, transpose_b, on_cpu]

  split:
    doc: Several workgroups share out K, for a small result with a long sum.
    include: [loads_of_four, common/product.yaml:split, common/product.yaml:registers]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude: not vector and tile.name == '64x64x32'
    steps:
      parts:
        include: common/product.yaml:dispatch
        template: tiled.wgsl.j2
        specialize: [transpose_b, on_cpu]
      sum:
        include: common/product.yaml:add_splits
        template: add_splits.wgsl.j2

  matvec:
    doc: For a few rows, where the time goes into reading `b`.
    include: common/product.yaml:estimate
    template: matvec.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 1x256, rows: 1, threads: 256}
        - {name: 1x1024, rows: 1, threads: 1024}
        - {name: 4x256, rows: 4, threads: 256}
    exclude: not vector and tile.threads > 256
    when: not vector or (K % 8 == 0 and (transpose_b or N % 4 == 0))
    costs:
      micros:
        workgroup: tile.rows * tile.threads / 2000
        round: tile.rows * tile.threads / 10000
        narrow_round: tile.rows * tile.threads / 10000
        uncached: 20  # what a megabyte costs besides, once `b` is past the cache
        uncached_pieces: 30  # the same where it is read in short pieces
      counts: {cache_kilobytes: 100}  # for each multiprocessor
    params:
      passes: ceil_div(rows, tile.rows) * batches
      # A workgroup is `width` quads of columns wide, and its other threads split K. It is as wide
      # as still fills the device or, with K contiguous, as leaves no thread idle.
      room: quads * passes // device.multiprocessors
      filling: 32 if room >= 60 else 16 if room >= 30 else 8 if room >= 15 else 4 if room >= 7 else 2
      busy: 1 if K > 1024 else 2 if K > 512 else 4 if K > 256 else 8 if K > 128 else 32
      width: >-
        max(busy, filling // 2) * tile.threads // 256 if transpose_b
        else filling * (2 if tile.threads > 256 else 1)
      workgroups: ceil_div(quads, width) * passes
      rounds: ceil_div(K * width, tile.threads * (8 if vector else 1))
      # With several rows the sums set the pace, and f16 has twice as many for each byte.
      pace: (2 if dtype == 'f16' and tile.rows > 1 else 1) + tile.rows / (4 * width)
      spilled: max(K * N * batches * megabytes - cost.cache_kilobytes / 1000, 0)
      reading: >-
        cost.megabyte * (passes * K * N * megabytes * pace)
        + spilled * (cost.uncached if transpose_b or width >= 16 else cost.uncached_pieces)
      # Idle rows cost a large GPU nothing, so a fit there cannot see what they cost a small one.
      slowdown: 2 if rows == 1 and tile.rows > 1 else 1
    specialize: [activation, transpose_b, width]
    workgroup: tile.threads
    grid: ceil_div(quads, width), ceil_div(rows, tile.rows), batches

  fragments:
    doc: Tensor cores through VK_KHR_cooperative_matrix.
    include: [common/product.yaml:fragments, loads_of_eight, common/product.yaml:dispatch]
    template: fragments.glsl.j2
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 128x128x64, m: 128, n: 128, k: 64, tm: 64, tn: 32}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16}
    exclude: not vector and tile.m == 128
    specialize: [activation, transpose_b, fragment, lanes, on_cpu]

  fragments_split:
    doc: The same tensor cores, with K shared out among workgroups.
    include: [common/product.yaml:split, common/product.yaml:fragments, loads_of_eight]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32}
    exclude: not vector and tile.m != 64
    steps:
      parts:
        include: common/product.yaml:dispatch
        template: fragments.glsl.j2
        specialize: [transpose_b, fragment, lanes, on_cpu]
      sum:
        include: common/product.yaml:add_splits
        template: add_splits.wgsl.j2

  workgroup_matrix:
    doc: Tensor cores through VK_NV_cooperative_matrix2, where the driver stages the loads.
    include: [workgroup_matrices, common/product.yaml:dispatch]
    template: workgroup_matrix.glsl.j2
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 16}
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16}
        - {name: 128x64x64, m: 128, n: 64, k: 64, threads: 128, unroll: 4}
        - {name: 96x96x64, m: 96, n: 96, k: 64, threads: 128, unroll: 4}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8}
        - {name: 64x32x128, m: 64, n: 32, k: 128, threads: 128, unroll: 2}
    when: K % 8 == 0 and N % 8 == 0
    params:
      # Constant strides gain a sixth, and cost a pipeline for each size. So they are for weights.
      fixed: tall and K > 0 and K % 64 == 0 and N % 64 == 0
      fixed_depth: K if fixed else 0
      fixed_width: N if fixed else 0
      narrow: not fixed
      unroll: max(K // tile.k // ceil_div(rounds, 4 * tile.unroll), 1) if fixed else tile.unroll
    specialize: [activation, transpose_b, fixed_depth, fixed_width, unroll]
    tune:
      tile:
        - {m: [64, 128], n: [64, 128], k: [64, 128], threads: [128, 256], unroll: 4}

  padded:
    doc: For sizes that are not multiples of 8, where copying costs less than narrow loads.
    include: workgroup_matrices
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, threads: 128, unroll: 16}
        - {name: 96x96x64, m: 96, n: 96, k: 64, threads: 128, unroll: 4}
        - {name: 64x64x64, m: 64, n: 64, k: 64, threads: 128, unroll: 8}
    when: batches == 1
    costs:
      micros: {copied_megabyte: 100}
    params:
      padded_depth: round_up(K, tile.k)
      padded_width: N if transpose_b else round_up(N, 8)
      copies_a: padded_depth != K
      copies_b: copies_a or padded_width != N
      unroll: tile.unroll
      narrow: false
      reading: >-
        K * megabytes * (rows * (cost.copied_megabyte if copies_a else cost.megabyte)
        + N * (cost.copied_megabyte if copies_b else cost.megabyte))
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
        include: common/product.yaml:dispatch
        template: workgroup_matrix.glsl.j2
        specialize: [activation, transpose_b, copies_a, copies_b, unroll]

  staged:
    doc: The product and the epilogue apart, for a device that cannot bind all five operands at once.
    include: common/product.yaml:last_resort
    axes:
      dtype: [f32, f16]
      tile: [{name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}]
    params:
      vector: false
      splits: 1
      chunk: K
    scratch:
      partial: batches, rows, 4 * quads
    steps:
      parts:
        template: tiled.wgsl.j2
        specialize: [transpose_b, on_cpu]
        workgroup: 64
        grid: ceil_div(N, tile.n), ceil_div(rows, tile.m), batches
      sum:
        include: common/product.yaml:add_splits
        template: add_splits.wgsl.j2
