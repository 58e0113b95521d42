op: rotary_embedding
doc: |
  Turns the first R pairs of each head by the angles of its token, and copies the rest. A pair
  (a, b) becomes (a * cos - b * sin, a * sin + b * cos).

  Token t reads row `position + t` of the tables, or row `position_ids[b, t]`. A row that the tables
  lack is an error.
inputs:
  x: {shape: "B, x1, x2, D", doc: "[B, H, T, D], or [B, T, H, D] without `heads_first`."}
  cos: {shape: "..., P, R", doc: "[P, R], or [B, P, R] for a table to each batch."}
  sin: ..., P, R
  position_ids: {shape: "id_rows, T", dtype: i32, optional: true, doc: "[B, T] or [1, T]."}
  position:
    shape: positions
    dtype: i32
    optional: true
    doc: The first token's row, for each batch or one for all. 0 if left out.
outputs:
  y: B, x1, x2, D
attrs:
  heads_first: {type: bool, default: true, doc: Heads come before tokens in `x`.}
  interleaved: {type: bool, default: false, doc: "Pair i is elements 2i and 2i + 1, not i and i + R."}
values:
  T: x2 if heads_first else x1
  tables: prod(...)
  work: x.size
assert:
  - {that: 2 * R <= D, else: the tables have more pairs than a head}
  - {that: P > 0 or T == 0, else: the tables have no rows}
  - {that: has_position_ids or T <= P, else: there are more tokens than the tables have rows}
  - {that: "cos.rank <= 3 and tables in [1, B]", else: "the tables must be [P, R] or [B, P, R]"}
  - {that: not (has_position and has_position_ids), else: "give `position` or `position_ids`, not both"}
  - {that: "not has_position or positions in [1, B]", else: "`position` must hold 1 or B values"}
  - {that: "not has_position_ids or id_rows in [1, B]", else: "`position_ids` must have 1 or B rows"}
faults:
  outside: a token's position is not a row of `cos` and `sin`. Make the tables longer.
reference: reference.py:rotary_embedding
check:
  ranges: {position: [0, P - T], position_ids: [0, P - 1]}
  cases:
    - {x: [2, 3, 5, 8], cos: [9, 4], sin: [9, 4], position_ids: [2, 5]}
    - {x: [2, 3, 5, 20], cos: [9, 8], sin: [9, 8], position: [2], interleaved: true}
    - {x: [2, 3, 5, 9], cos: [2, 5, 3], sin: [2, 5, 3], interleaved: true}
    - {x: [2, 3, 5, 8], cos: [9, 2], sin: [9, 2], position: [2], heads_first: false}

parts:
  # A thread takes `width` elements.
  streaming:
    template: rotary_embedding.wgsl.j2
    axes:
      dtype: [f32, f16]
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(x.size // width, workgroup.x)

kernels:
  direct:
    include: streaming
    params: {width: 1}

  vectors:
    doc: Four elements a thread, once there are enough to fill the device.
    include: streaming
    when: D % 4 == 0 and R % 4 == 0
    score: 1 if work >= 1024 * device.multiprocessors else -1
    params: {width: 4}
    specialize: [D, R, interleaved, heads_first]
