# How a fast op is put together:
#
# 1. The signature says what the op computes, and derives the names that its kernels share.
# 2. No one kernel is fast at every shape, so there are several. Each has axes, and is built once for
#    each combination of their values. Here each is a form of the tiled product in
#    common/product.yaml, and operands.wgsl.j2 gives them all their loads and their store.
# 3. `when` says where a variant is correct. Of those that are, the one with the best `score` runs.
#    A form's score is an estimate of its time, from its tile and from costs measured on the device.
#
# Start with `tiled`. Each later kernel serves shapes or hardware that it serves badly.
op: matmul
doc: |
  y = activation(a @ b + bias + residual). Leading dimensions broadcast, and sums are kept in f32.
include: [common/activations.yaml:activation, common/activations.yaml:operands, common/product.yaml:values]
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
  across: not transpose_b and N > 1  # a single column is contiguous either way
  plain_operands: true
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
    - {a: [1, 1, 2504], b: [19, 2504], bias: [19], residual: [1, 1, 19], transpose_b: true}

each_kernel:
  product: operands.wgsl.j2
  specialize: [activation, transpose_b]  # the driver removes the branches on these

parts:
  # A `vector` variant loads and stores several elements at once, and those must not straddle two
  # rows. The others serve the sizes that it cannot.
  vectors:
    when:
      - not wide_loads or aligned
      - not wide_stores or N % 4 == 0
    params:
      aligned: K % left_run == 0 and (not across or N % across_run == 0)
      wide_loads: vector
      wide_stores: vector
      narrow: not vector
    strided:  # In a graph these may be parts of larger buffers, as long as each row is in one piece.
      a: {run: K, align: left_run if wide_loads else 1}
      b:
        run: N if across else K
        align: max(across_run, right_run) if wide_loads else 1
        pitch: N
        lines: K if across else 1
      residual:
      y:
  narrow_stores:
    include: vectors
    params: {wide_stores: false}
  wide_loads:
    include: vectors
    params: {wide_loads: true}
    specialize: [has_bias, has_residual]

kernels:
  tiled:
    include: [vectors, common/product.yaml:tiled]
    axes:
      dtype: [f32, f16]
      layout: [row_major, texture_width]
      vector: [true, false]
      tile:  # A large tile reads less for each result, and a small one fills the device sooner.
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 8, tn: 8}
        - {name: 128x128x16, m: 128, n: 128, k: 16, tm: 8, tn: 8}
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 8, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude:  # combinations that are not worth building
      - tile.name == '128x128x32' and not vector
      - layout == 'texture_width' and (vector or tile.name not in ('64x64x16', '32x32x32'))
    params:  # the dtypes share their costs, but this tile is slower in f16
      slowdown: 1.08 if dtype == 'f16' and tile.name == '128x128x16' else 1
    tune:  # further tiles, which only `shaderloom tune` builds
      tile:
        - {m: [64, 128], n: [64, 128], k: 32, tm: [4, 8], tn: 4}

  sliced:
    include: [vectors, common/product.yaml:sliced]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 48x64x32, m: 48, n: 64, k: 32, tm: 12, tn: 4, slices: 2}
        - {name: 32x32x64, m: 32, n: 32, k: 64, tm: 4, tn: 4, slices: 4}
        - {name: 16x32x128, m: 16, n: 32, k: 128, tm: 4, tn: 4, slices: 8}
    exclude: not vector and dtype == 'f16'
    params:  # in f16, this tile has too few bytes in flight to read from beyond the cache
      slowdown: 1.7 if dtype == 'f16' and tile.m == 16 and elements * megabytes > 0.25 else 1

  split:
    include: [vectors, common/product.yaml:split]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 64x64x16, m: 64, n: 64, k: 16, tm: 8, tn: 8}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 4, tn: 4}
        - {name: 32x32x32, m: 32, n: 32, k: 32, tm: 4, tn: 4}
    exclude: not vector and tile.name == '64x64x32'

  row:
    doc: One row times a linear layer's weight, as a language model has for each token.
    include: matvec/matvec.yaml:matvec
    when: transpose_b and rows == 1 and batches == 1 and K % 8 == 0
    # This is a rank. Short rows leave threads idle, which matters once there are many of them.
    # A few long ones need their depth shared out.
    score: >-
      preference if (K >= 256 or N <= 128 * device.multiprocessors)
      and (K <= 4096 or N >= 4 * device.multiprocessors) else -1e20
    params: {packed: false, normed: false, gated: false, F: N, runs: K // 8}
    specialize: [has_bias, has_residual]
    strided: [a, b, residual, y]

  matvec:
    include: [narrow_stores, common/product.yaml:matvec]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 1x256, rows: 1, threads: 256}
        - {name: 1x1024, rows: 1, threads: 1024}
        - {name: 4x256, rows: 4, threads: 256}
    exclude: not vector and tile.threads > 256

  matvec_split:
    include: [narrow_stores, common/product.yaml:matvec_split]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]

  small:
    include: [vectors, common/product.yaml:small]
    axes:
      dtype: [f32, f16]
      layout: [row_major]
      vector: [true, false]

  fragments:
    include: [vectors, common/product.yaml:fragments]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 128x64x32, m: 128, n: 64, k: 32, tm: 64, tn: 32}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 64x64x32, m: 64, n: 64, k: 32, tm: 16, tn: 32}
        - {name: 32x32x128, m: 32, n: 32, k: 128, tm: 16, tn: 16}
        - {name: 16x64x64, m: 16, n: 64, k: 64, tm: 16, tn: 16}
        - {name: 16x32x64, m: 16, n: 32, k: 64, tm: 16, tn: 16}
    exclude: tile.name == '16x32x64' if vector else tile.m == 128

  fragments_ragged:
    doc: Wide loads and narrow stores, for a batch of short products with any number of columns.
    include: [wide_loads, common/product.yaml:fragments]
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 16x64x64, m: 16, n: 64, k: 64, tm: 16, tn: 16}
    params: {vector: false}

  fragments_split:
    include: [vectors, common/product.yaml:fragments_split]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 128x128x32, m: 128, n: 128, k: 32, tm: 64, tn: 64}
        - {name: 64x64x64, m: 64, n: 64, k: 64, tm: 32, tn: 32}
        - {name: 16x128x64, m: 16, n: 128, k: 64, tm: 16, tn: 32}
    exclude: not vector and tile.m != 64

  mma:
    include: [wide_loads, common/product.yaml:mma]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]  # here, of the stores alone
      tile:
        - {name: 176x256x32, m: 176, n: 256, k: 32, slices: 1}
        - {name: 144x256x64, m: 144, n: 256, k: 64, slices: 1}
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 160x128x64, m: 160, n: 128, k: 64, slices: 2}
        - {name: 128x128x32, m: 128, n: 128, k: 32, slices: 1}
        - {name: 80x128x128, m: 80, n: 128, k: 128, slices: 2}
        - {name: 40x128x256, m: 40, n: 128, k: 256, slices: 2}
        - {name: 40x64x256, m: 40, n: 64, k: 256, slices: 4}
        - {name: 128x32x32, m: 128, n: 32, k: 32, slices: 1}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
        - {name: 16x32x512, m: 16, n: 32, k: 512, slices: 8}
    exclude:
      - not vector and tile.n > 32 and tile.name not in ('128x256x64', '80x128x128')
      - vector and tile.name == '128x256x64'

  mma_split:
    include: [wide_loads, common/product.yaml:mma_split]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true]
      tile:
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 64x128x64, m: 64, n: 128, k: 64, slices: 1}

  padded:
    include: [wide_loads, common/product.yaml:padded]
    axes:
      dtype: [f16]
      layout: [row_major]
      vector: [true, false]
      tile:
        - {name: 176x256x32, m: 176, n: 256, k: 32, slices: 1}
        - {name: 144x256x64, m: 144, n: 256, k: 64, slices: 1}
        - {name: 160x128x64, m: 160, n: 128, k: 64, slices: 2}
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1}
        - {name: 80x128x128, m: 80, n: 128, k: 128, slices: 2}
        - {name: 32x32x256, m: 32, n: 32, k: 256, slices: 4}
    exclude:
      - vector and tile.name in ('128x256x64', '32x32x256')
      - not vector and tile.m > 128
    when: copies_left or copies_right
    params:  # an operand is read in place if its lines start at multiples of 64 bytes
      copies_left: K % 32 != 0
      copies_right: (N % 32 != 0 or rows > 1024) if across else copies_left  # many rows repay a transpose
      aligned: true

  workgroup_matrix:
    doc: >-
      VK_NV_cooperative_matrix2 on the operands in place, which wins where `b` is [K, N] and large.
      It is fast with constant strides, and so has a pipeline for each size of weight.
    include: common/product/estimates.yaml:tensor_cores
    template: workgroup_matrix.glsl.j2
    axes:
      dtype: [f16]
      layout: [row_major]
      tile:
        - {name: 128x256x32, m: 128, n: 256, k: 32, threads: 256, unroll: 16}
        - {name: 128x64x64, m: 128, n: 64, k: 64, threads: 128, unroll: 4}
    when:
      - tall and K > 0 and K % 64 == 0 and N % 64 == 0 and device.subgroup_size == 32
      - rows >= tile.m and N >= tile.n  # a tile at the edge slides back inside, so it has to fit
    params:
      narrow: false
      unroll: max(K // tile.k // ceil_div(rounds, 4 * tile.unroll), 1)
      slowdown: 1 if across else 1.15  # it reads [N, K] more slowly
    specialize_later: [K, N, unroll]
    workgroup: tile.threads
    grid: ceil_div(N, tile.n), ceil_div(rows, tile.m), batches

  copied_matrix:
    include: [narrow_stores, common/product.yaml:workgroup_matrix]
    axes:
      dtype: [f16]
      layout: [row_major]
    params: {vector: false}

  staged:
    include: [vectors, common/product.yaml:last_resort]
    params: {vector: false}
