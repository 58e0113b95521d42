op: quantized_matmul
doc: |
  y = activation(a @ w.T + bias + residual), where w [N, K] is held as `sl.quantize` packs it. Sums
  are kept in f32.

  Each row of w is cut into equal groups, a multiple of 8 long, and w = (code - zero) * scale with
  the scale and zero of its group. Codes are unsigned, and fill each word from its lowest bits up.
include: common/activations.yaml:activation
inputs:
  a: ..., K
  weight: {shape: "N, words", dtype: i32, doc: "The codes, 32 / bits to a word."}
  scales: N, groups
  zeros: {shape: "N, groups", optional: true, doc: "8 for 4 bits and 128 for 8, if left out."}
  bias: {shape: N, optional: true}
  residual: {shape: "..., N", optional: true}
outputs:
  y: ..., N
attrs:
  bits: {type: u32, default: 4, doc: 4 or 8.}
fuse:
  - {op: add, input: bias, from: [a, b], along: -1}
  - {op: add, input: residual, from: [a, b]}
values:
  M: prod(...)
  work: M * N * K
  zero: 0  # which the compiler cannot fold; see codes.wgsl.j2
  group_size: max(K // max(groups, 1), 8)
assert:
  - {that: "bits in [4, 8]", else: "`bits` must be 4 or 8"}
  - {that: words * 32 == K * bits, else: "`weight` must have K * bits / 32 words to a row"}
  - {that: K == groups * group_size and group_size % 8 == 0, else: a group must be a multiple of 8 long}
reference: reference.py:quantized_matmul
check:
  ranges: {weight: [-2147483648, 2147483647], scales: [-0.02, 0.02], zeros: [0, 15]}
  cases:
    - {a: [1, 4224], weight: [19, 528], scales: [19, 33], zeros: [19, 33], bias: [19]}
    - {a: [2, 96], weight: [9, 24], scales: [9, 6], residual: [2, 9], bits: 8, activation: silu}
    - {a: [2, 67, 72], weight: [131, 9], scales: [131, 3], residual: [2, 67, 131], bias: [131]}
    - {a: [33, 64], weight: [64, 16], scales: [64, 1], zeros: [64, 1], bits: 8}
    - {a: [3, 0], weight: [5, 0], scales: [5, 0], bias: [5]}

# These scores are ranks, not times: `vector` for up to 8 rows, and for more rows tensor cores, then
# `tiled`. The smaller terms choose among one kernel's variants.
kernels:
  vector:
    doc: One row of `a` at a time, reading each weight once.
    template: vector.wgsl.j2
    axes:
      dtype: [f32, f16]
      bits: [4, 8]
      tile:
        - {lanes: 32, rows: 2}
        - {lanes: 32, rows: 4}
        - {lanes: 64, rows: 4}
        - {lanes: 64, rows: 8}
    when: group_size * bits % 128 == 0
    score: (0 if M > 8 else 100) + (2 if lanes_suit else 0) + tile.rows / (8 if fills else -8)
    params:
      lanes_suit: tile.lanes == (64 if words >= 512 else 32)
      # Many rows to a thread save work, as long as there are threads enough to fill the device.
      fills: N * tile.lanes >= 512 * tile.rows * device.multiprocessors
      loads: words // 4
      group_loads: group_size * bits // 128
    specialize: [group_loads, has_zeros]
    workgroup: tile.lanes, 128 // tile.lanes
    grid: M, ceil_div(N, tile.rows * workgroup.y)

  tiled:
    doc: Tiles of 64 x 64. It serves every shape.
    template: tiled.wgsl.j2
    axes:
      dtype: [f32, f16]
      bits: [4, 8]
    score: 10
    workgroup: 16, 16
    grid: ceil_div(M, 64), ceil_div(N, 64)

  fragments:
    doc: Tensor cores through VK_KHR_cooperative_matrix. Weights are rounded to f16 on the way.
    template: fragments.glsl.j2
    axes:
      dtype: [f16]
      bits: [4, 8]
      size: [8, 16]
      span: [2, 4]
    exclude: {size: 8, span: 4}
    when:
      - size in device.matrix_sizes
      - device.min_subgroup_size == lanes
    score: 5 if device.kind == 'cpu' else 20 + size + (span if fills else -span)
    params:
      fills: M >= side and M * N >= side * side * device.multiprocessors
      lanes: device.subgroup_size
      side: 2 * span * size
    specialize: [lanes]
    workgroup: 4 * lanes
    grid: ceil_div(M, side), ceil_div(N, side)

  staged:
    doc: One thread for each result, for a device with too few threads or bindings for the others.
    score: -1e30
    axes:
      dtype: [f32, f16]
      bits: [4, 8]
    scratch:
      sums: M, N
    steps:
      product:
        template: staged.wgsl.j2
        params: {stage: "'product'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128)
      zeros:
        template: staged.wgsl.j2
        params: {stage: "'zeros'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128) if has_zeros else 0
      finish:
        template: staged.wgsl.j2
        params: {stage: "'finish'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128)
