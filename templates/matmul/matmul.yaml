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
  batches: prod(...)
assert:
  - that: K == (b_columns if transpose_b else b_rows)
    else: the inner dimensions of `a` and `b` differ
reference: reference.py:matmul

kernels:
  naive:
    template: naive.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
    specialize: [activation, transpose_b]
    score: -1e30
