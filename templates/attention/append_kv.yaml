op: append_kv
doc: |
  Writes new keys and values into their caches, in place, from token `position` on. A token that
  falls outside the caches is an error. Give `attention` the caches and the same `position`.
inputs:
  k: {shape: "B, k1, k2, D", doc: "[B, G, T, D], or [B, T, G, D] without `heads_first`."}
  v: B, k1, k2, E
  k_cache: {shape: "B, c1, c2, D", update: true, doc: "As `k`, with its capacity S in place of T."}
  v_cache: {shape: "B, c1, c2, E", update: true}
  position:
    shape: positions
    dtype: i32
    doc: The number of tokens already there, for each batch or one for all.
attrs:
  heads_first: {type: bool, default: true, doc: Heads come before tokens in every operand.}
assert:
  - {that: k1 == c1 if heads_first else k2 == c2, else: the caches must have as many heads as `k`}
  - {that: k2 <= c2 if heads_first else k1 <= c1, else: there are more tokens than the caches hold}
  - {that: "positions in [1, B]", else: "`position` must hold 1 or B values"}
values:
  work: k.size + v.size
faults:
  outside: the new tokens fall outside the caches. Keep `position` from 0 to their capacity less the new tokens, or make them larger.
reference: reference.py:append_kv
check:
  ranges: {position: [0, c2 - k2 if heads_first else c1 - k1]}
  cases:
    - {k: [2, 3, 2, 5], v: [2, 3, 2, 3], k_cache: [2, 3, 9, 5], v_cache: [2, 3, 9, 3], position: [2]}
    - {k: [2, 3, 2, 8], v: [2, 3, 2, 8], k_cache: [2, 9, 2, 8], v_cache: [2, 9, 2, 8], position: [1], heads_first: false}

parts:
  # A thread takes `width` elements.
  streaming:
    template: append_kv.wgsl.j2
    axes:
      dtype: [f32, f16]
    params:
      count: B * k1 * k2 * (D + E) // width
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(count, workgroup.x)

kernels:
  direct:
    include: streaming
    params: {width: 1}

  vectors:
    doc: Four elements a thread, once there are enough to fill the device.
    include: streaming
    when: D % 4 == 0 and E % 4 == 0
    score: 1 if work >= 1024 * device.multiprocessors else -1
    params: {width: 4}
    specialize: [D, E, heads_first]
