# Rotary embedding as exported models have it: a cosine and a sine for each element of each token.
parts:
  turning:
    attrs:
      interleaved: {type: bool, default: false, doc: "Pair i is elements 2i and 2i + 1, not i and i + R / 2."}
    assert:
      - {that: not turns or (R % 2 == 0 and R <= D), else: "the tables' width must be even, and within a head"}
      - that: not turns or (table_batches in [1, B] and table_tokens in [1, T])
        else: the tables must broadcast to [B, T, R]

  # A thread takes `width` elements.
  streaming:
    axes:
      dtype: [f32, f16]
      width: [4, 1]
    when: D % width == 0 and (width == 1 or not turns or R % (4 if interleaved else 8) == 0)
    score: width

  step:
    workgroup: 128
---
op: rotate_heads
doc: |
  y = x * cos + turned(x) * sin over the first R elements of each head, where a pair (a, b) is turned
  into (-b, a). The rest of the head is copied. Unlike in `rotary_embedding`, the tables have a row
  for each token and a column for each element.
include: turning
inputs:
  x: B, T, H, D
  cos: table_batches, table_tokens, R
  sin: table_batches, table_tokens, R
outputs:
  y: B, T, H, D
values:
  turns: true
  work: x.size
reference: reference.py:rotate_heads
check:
  cases:
    - {x: [2, 5, 3, 16], cos: [2, 5, 16], sin: [2, 5, 16]}
    - {x: [2, 5, 3, 20], cos: [1, 5, 12], sin: [1, 5, 12], interleaved: true}
    - {x: [2, 5, 3, 9], cos: [2, 1, 6], sin: [2, 1, 6]}

kernels:
  direct:
    include: [streaming, step]
    template: rotate_heads.wgsl.j2
    strided: [x, y]
    specialize: [D, R, interleaved]
    grid: ceil_div(x.size // width, workgroup.x)
---
op: extend_kv
doc: |
  All that an exported decoder does between its QKV product and `attention`. It applies
  `rotate_heads` to the queries and keys, puts heads before tokens, and joins the new keys and values
  to the past ones in new tensors.

  With `position`, each batch keeps only that many past tokens, and the results are padded with
  zeros to `length` tokens.
include: turning
inputs:
  q: B, T, H, D
  k: B, T, G, D
  v: B, T, G, E
  past_k: {shape: "B, G, P, D", dtype: past_dtype, optional: true, doc: In f32 or the dtype of `k`.}
  past_v: {shape: "B, G, P, E", dtype: past_dtype, optional: true}
  cos: {shape: "table_batches, table_tokens, R", optional: true, doc: "Without tables, nothing turns."}
  sin: {shape: "table_batches, table_tokens, R", optional: true}
  position: {shape: B, dtype: i32, optional: true, doc: The place of each batch's first new token.}
outputs:
  queries: B, H, T, D
  keys: B, G, S, D
  values: B, G, S, E
attrs:
  length: {type: u32, default: 0, doc: "S, with `position`. Otherwise S is P + T."}
values:
  turns: has_cos
  cached: P if has_past_k else 0
  S: length if has_position else cached + T
  work: q.size + B * G * S * (D + E)
assert:
  - {that: has_past_k == has_past_v, else: "`past_k` and `past_v` go together"}
  - {that: has_cos == has_sin, else: "`cos` and `sin` go together"}
  - {that: T <= S, else: there are more new tokens than `length`}
faults:
  outside: "`position` must be from 0 to the number of past tokens, and leave room in `length` for the new ones."
reference: reference.py:extend_kv
check:
  ranges: {position: [0, "min(cached, S - T)"], length: [0, 40]}
  cases:
    - {q: [2, 3, 4, 16], k: [2, 3, 2, 16], v: [2, 3, 2, 8], past_k: [2, 2, 5, 16], past_v: [2, 2, 5, 8], cos: [2, 3, 16], sin: [2, 3, 16]}
    - {q: [2, 1, 2, 12], k: [2, 1, 1, 12], v: [2, 1, 1, 12], past_k: [2, 1, 7, 12], past_v: [2, 1, 7, 12], cos: [1, 1, 4], sin: [1, 1, 4], position: [2], length: 9, interleaved: true}
    - {q: [1, 3, 2, 7], k: [1, 3, 2, 7], v: [1, 3, 2, 5], cos: [1, 3, 6], sin: [1, 3, 6]}

parts:
  extending:
    include: streaming
    axes:
      past_dtype: [f32, f16]
    exclude: {dtype: f32, past_dtype: f16}
    when: E % width == 0 and (has_past_k or past_dtype == dtype)
    strided: [q, k, v, past_k, past_v]
    params:
      query_count: q.size // width
      key_count: B * G * S * D // width
      value_count: B * G * S * E // width

  part:
    include: step
    template: extend_kv.wgsl.j2

kernels:
  whole:
    include: [extending, part]
    params: {stage: "'all'"}
    specialize: [D, E, interleaved]
    grid: ceil_div(query_count + key_count + value_count, workgroup.x)

  staged:
    doc: A dispatch for each result, for a device with too few bindings for `whole`.
    include: extending
    score: width - 10
    steps:
      queries:
        include: part
        params: {stage: "'queries'"}
        grid: ceil_div(query_count, workgroup.x)
      keys:
        include: part
        params: {stage: "'keys'"}
        grid: ceil_div(key_count, workgroup.x)
      values:
        include: part
        params: {stage: "'values'"}
        grid: ceil_div(value_count, workgroup.x)
