op: rotary_qkv
doc: |
  All that a decoder does between its one QKV product and `attention`, in one dispatch: it splits
  the heads, applies `rotary_embedding` to the queries and keys, does `append_kv`, and returns the
  queries. Tokens come before heads in every operand. A token that falls outside the caches is an
  error.
inputs:
  qkv: {shape: "B, T, heads, D", doc: "H heads of queries, G of keys, then G of values."}
  cos: P, R
  sin: P, R
  k_cache: {shape: "B, S, G, D", update: true}
  v_cache: {shape: "B, S, G, D", update: true}
  position:
    shape: positions
    dtype: i32
    doc: The number of tokens already in the caches, for each batch or one for all.
outputs:
  q: B, T, H, D
attrs:
  interleaved: {type: bool, default: false, doc: "Pair i is elements 2i and 2i + 1, not i and i + R."}
values:
  H: heads - 2 * G
  work: qkv.size
assert:
  - {that: H > 0, else: "`qkv` must have more than twice the heads of the caches"}
  - {that: 2 * R <= D, else: the tables have more pairs than a head}
  - {that: P >= S, else: the tables must have a row for each token that the caches hold}
  - {that: T <= S, else: there are more tokens than the caches hold}
  - {that: "positions in [1, B]", else: "`position` must hold 1 or B values"}
faults:
  outside: the new tokens fall outside the caches. Keep `position` from 0 to their capacity less the new tokens, or make them larger.
reference: reference.py:rotary_qkv
check:
  ranges: {position: [0, S - T]}
  cases:
    - {qkv: [2, 3, 8, 8], cos: [9, 4], sin: [9, 4], k_cache: [2, 9, 2, 8], v_cache: [2, 9, 2, 8], position: [2]}
    - {qkv: [1, 1, 3, 7], cos: [9, 2], sin: [9, 2], k_cache: [1, 8, 1, 7], v_cache: [1, 8, 1, 7], position: [1], interleaved: true}

parts:
  # A thread takes `width` elements.
  streaming:
    template: rotary_qkv.wgsl.j2
    axes:
      dtype: [f32, f16]
    specialize: [heads, D, R, interleaved]
    workgroup: min(128 if width == 1 else 256, device.max_workgroup_threads)
    grid: ceil_div(qkv.size // width, workgroup.x)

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
