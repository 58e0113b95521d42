parts:
  bytes:
    include: common/product/estimates.yaml:rounds
    axes:
      dtype: [i8, u8]
      b_dtype: [i8, u8]
    prepack:
      b: {op: pack_columns, attrs: {flip: b_dtype == 'u8'}}
    specialize: aligned
    workgroup: 128
    params:
      narrow: not aligned
      elements: K * (M + N) * batches
      megabytes: 1e-6 / device.multiprocessors
      slowdown: 3  # a packed dot takes several instructions

  tiled:
    include: bytes
    template: tiled.wgsl.j2
    costs:
      like: matmul_integer.tiled_dot
      micros: {round: 0.7}
    params:
      workgroups: ceil_div(N, 64) * ceil_div(M, 64) * batches
      rounds: ceil_div(runs, 4)
    grid: ceil_div(N, 64), ceil_div(M, 64), batches

  rows:
    include: bytes
    template: rows.wgsl.j2
    costs:
      like: matmul_integer.rows_dot
      micros: {round: 0.15}
      counts: {resident: 4}
    params:
      workgroups: ceil_div(M, 4) * ceil_div(N, 32) * batches
      rounds: ceil_div(runs, 16)
    grid: ceil_div(M, 4), ceil_div(N, 32), batches

  # The same shader, with its packed dots as single instructions on Vulkan. wgpu does that by itself.
  hardware:
    requires: dot_product
    params: {slowdown: 1}

  # A round takes `tile.runs` of 16 bytes.
  tensor_cores:
    include: [hardware, bytes]
    requires: int8_matrices
    when: device.min_subgroup_size == 32 and device.subgroup_size == 32
    params:
      workgroups: ceil_div(N, tile.n) * ceil_div(M, tile.m) * batches
      rounds: ceil_div(runs, tile.runs)
    costs:
      per: tile
      micros: {round: 0.4}
    specialize: [has_a_zero, has_b_zero]
    grid: ceil_div(N, tile.n), ceil_div(M, tile.m), batches
---
op: matmul_integer
doc: |
  y = (a - a_zero) @ (b - b_zero) in i32, as ONNX's MatMulInteger. Each of `a` and `b` is i8 or u8.
  Leading dimensions broadcast. The result is exact, and wraps around if it does not fit.
inputs:
  a: {shape: "..., M, K", broadcast: true}
  b: {shape: "..., K, N", dtype: b_dtype, broadcast: true}
  a_zero: {shape: ..., optional: true, independent: true, doc: "One zero point, or one for each row."}
  b_zero: {shape: ..., dtype: b_dtype, optional: true, independent: true, doc: "One zero point, or one for each column."}
outputs:
  y: {shape: "..., M, N", dtype: i32}
values:
  batches: prod(...)
  work: y.size * K
  runs: ceil_div(K, 16)
  aligned: K % 16 == 0
assert:
  - {that: "not has_a_zero or (a_zero.rank <= 1 and a_zero.size in [1, M])", else: "`a_zero` must be a scalar, or have the shape [1] or [M]"}
  - {that: "not has_b_zero or (b_zero.rank <= 1 and b_zero.size in [1, N])", else: "`b_zero` must be a scalar, or have the shape [1] or [N]"}
reference: reference.py:matmul_integer
typical:
  ...: [1, 1, 1, 1, 8]
  M: 1..4096
  K: 64..8192
  N: 32..8192
check:
  cases:
    - {a: [2, 70, 83], b: [83, 67], a_zero: [], b_zero: [67]}
    - {a: [130, 272], b: [272, 131], a_zero: [130], b_zero: []}
    - {a: [5, 400], b: [3, 400, 9], a_zero: [5], b_zero: [1]}
    - {a: [2, 131, 1000], b: [1000, 261], a_zero: [], b_zero: [261]}
    - {a: [3, 0], b: [0, 2], a_zero: []}

kernels:
  tiled: {include: tiled, doc: Tiles of 64 x 64.}
  tiled_dot: {include: [hardware, tiled], doc: "The same, with the device's integer dot product."}
  rows: {include: rows, doc: Four rows of `a` at a time.}
  rows_dot: {include: [hardware, rows], doc: "The same, with the device's integer dot product."}
  matrices:
    doc: Tiles on tensor cores, with both operands in workgroup memory.
    include: tensor_cores
    template: matrices.glsl.j2
    axes:
      tile:  # a subgroup has tm x 32 results
        - {name: 128x128x64, m: 128, n: 128, tm: 64, runs: 4}
        - {name: 64x64x128, m: 64, n: 64, tm: 32, runs: 8}
        - {name: 32x64x256, m: 32, n: 64, tm: 16, runs: 16}
        - {name: 32x32x256, m: 32, n: 32, tm: 16, runs: 16}
    workgroup: tile.m * tile.n // tile.tm
  strips:
    doc: Large tiles on NVIDIA's tensor cores, with `b` filling its fragments from registers.
    include: [tensor_cores, common/registers.yaml:nvidia_fragments]
    template: strips.glsl.j2
    axes:
      tile:
        - {name: 128x256x128, m: 128, n: 256, runs: 8}
        - {name: 96x256x128, m: 96, n: 256, runs: 8}
        - {name: 64x128x128, m: 64, n: 128, runs: 8}
    workgroup: tile.n
---
op: pack_columns
doc: |
  A matrix of bytes as strips of 16 columns, padded with zeros. A strip has 32 bytes of each column in
  turn, and then the next 32. `matmul_integer` prepacks its right operand with it.
inputs:
  b: ..., K, N
outputs:
  y: ..., strips, 16 * padded
attrs:
  flip: {type: bool, default: false, doc: "Flip each byte's top bit, which makes u8 into i8 less 128."}
values:
  strips: ceil_div(N, 16)
  padded: round_up(K, 32)
reference: reference.py:pack_columns

kernels:
  direct:
    template: pack_columns.wgsl.j2
    axes:
      dtype: [i8, u8]
    params:
      batches: prod(...)
      quads: 4 * strips
      bands: ceil_div(K, 64)
      aligned: N % 4 == 0
    specialize: aligned
    workgroup: 128
    grid: ceil_div(batches * bands * quads * 4, 128)
