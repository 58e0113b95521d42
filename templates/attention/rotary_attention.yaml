op: rotary_attention
doc: |
  `rotary_qkv` and then causal `attention` over the caches, for one new token in each batch. A graph
  uses it by itself in place of those two calls. Over a cache of a few thousand tokens it is one
  dispatch, and over a larger one two. A token that falls outside the caches is an error.
inputs:
  qkv: {shape: "B, 1, heads, D", doc: "H heads of queries, G of keys, then G of values."}
  cos: P, R
  sin: P, R
  k_cache: {shape: "B, S, G, D", update: true}
  v_cache: {shape: "B, S, G, D", update: true}
  position:
    shape: positions
    dtype: i32
    doc: The number of tokens already in the caches, for each batch or one for all.
outputs:
  y: B, 1, H, D
attrs:
  interleaved: {type: bool, default: false, doc: "Pair i is elements 2i and 2i + 1, not i and i + R."}
  scale: {type: f32, default: 0.0, doc: 0 stands for 1 / sqrt(D).}
replaces:
  q: rotary_qkv(qkv, cos, sin, k_cache, v_cache, position, interleaved=interleaved)
  y: attention(q, k_cache, v_cache, position=position, heads_first=False, causal=True, scale=scale)
values:
  H: heads - 2 * G
  sharing: H // max(G, 1)
  work: 2 * B * H * S * D
  # Only the capacity is known here. This saves the merge while the cache has a few hundred keys.
  unsplit: S * D <= 2 ** 18 or (B * H >= device.multiprocessors and sharing == 1)
  # These are for weights.wgsl.j2.
  half_scale: (scale if scale != 0 else 1 / sqrt(max(D, 1))) / 2
  guarded: false
  empty_bits: 0
assert:
  - {that: H > 0 and H == G * sharing, else: "the heads of `qkv` must be a multiple of those of the caches, and over twice as many"}
  - {that: 0 < D <= 256 and D % 8 == 0, else: "a head must be a multiple of 8 long, up to 256"}
  - {that: 2 * R <= D and R % 4 == 0, else: "the tables must have a multiple of 4 pairs, and no more than a head"}
  - {that: P >= S > 0, else: "the caches must have room, and the tables a row for each token that they hold"}
  - {that: "positions in [1, B]", else: "`position` must hold 1 or B values"}
faults:
  outside: the new tokens fall outside the caches. Keep `position` from 0 to their capacity less the new tokens, or make them larger.
reference: reference.py:rotary_attention
check:
  ranges: {position: [0, S - 1], scale: [0, 0.5]}
  cases:
    - {qkv: [2, 1, 10, 64], cos: [700, 32], sin: [700, 32], k_cache: [2, 700, 2, 64], v_cache: [2, 700, 2, 64], position: [2]}
    - {qkv: [1, 1, 7, 136], cos: [300, 20], sin: [300, 20], k_cache: [1, 300, 1, 136], v_cache: [1, 300, 1, 136], position: [1], interleaved: true}
    - {qkv: [1, 1, 4, 40], cos: [4200, 8], sin: [4200, 8], k_cache: [1, 4200, 1, 40], v_cache: [1, 4200, 1, 40], position: [1]}
    - {qkv: [3, 1, 3, 8], cos: [2, 4], sin: [2, 4], k_cache: [3, 1, 1, 8], v_cache: [3, 1, 1, 8], position: [1]}

parts:
  # A team of `columns` threads takes `tile.keys` keys in a round, for `tile.heads` query heads.
  attending:
    include: common/registers.yaml:registers
    axes:
      dtype: [f32, f16]
    when: threads >= 32 * (tile.heads + 2)
    params:
      most_threads: 256 if pooled_registers and dtype == 'f32' else 1024
      threads: min(tile.threads, most_threads, 2 ** log2(device.max_workgroup_threads))
      columns: 8 if D <= 64 else 16 if D <= 128 else 32
      sets: ceil_div(sharing, tile.heads)
      resident: 4  # workgroups on a multiprocessor
      bonus: 0
  attend:
    template: rotary_attention.wgsl.j2
    specialize: [columns, D, R, interleaved]
    workgroup: threads
    grid: G * sets, B, splits
  splitting:
    params:
      room: resident * device.multiprocessors // max(B * G * sets, 1)
      splits: 2 ** log2(max(2, min((S - 1) // 128, room, 64)))
      mergers: 2 ** log2(max(1, min(splits // 4, 8, device.max_workgroup_threads // 32)))
      # Heads that share keys go together once there is work enough for reading to be the limit.
      worth_sharing: sharing > 1 and not few_registers and B * G * S >= 256 * device.multiprocessors
    score: bonus + ((4 if worth_sharing else 0) if tile.heads > 1 else 1)
    scratch:
      parts: B * H, splits, D + 2
    steps:
      attend: {}
      merge:
        template: rotary_merge.wgsl.j2
        specialize: [splits, mergers]
        workgroup: 32, mergers
        grid: ceil_div(D, 32), B * H

  # The same work, where a team is within a subgroup.
  shuffling:
    include: common/registers.yaml:registers
    axes:
      dtype: [f32, f16]
    when:
      - device.min_subgroup_size == lanes and lanes >= 8
      - lanes >= columns
    params:
      lanes: device.subgroup_size
      subgroups: min(min(tile.threads, device.max_workgroup_threads) // max(lanes, 1), 32, 512 // columns)
      columns: 8 if D <= 64 else 16 if D <= 128 else 32
      sets: ceil_div(sharing, tile.heads)
      resident: 2
      bonus: 0.5 if many_registers else -0.5
  shuffle:
    template: rotary_shuffled.glsl.j2
    specialize: [columns, lanes, subgroups, sets, G, D, R, interleaved]
    workgroup: subgroups * lanes
    grid: G * sets, B, splits

kernels:
  whole:
    doc: A workgroup for each head.
    include: [attending, attend]
    axes:
      tile:
        - {threads: 512, keys: 4, heads: 1}
        - {threads: 512, keys: 8, heads: 1}
    exclude: dtype == 'f32' and tile.keys == 8
    params:
      splits: 1
      # More keys in flight help over a long cache, where the device has the registers.
      suits: (tile.keys == 8) == (S * D > 2 ** 16 and device.kind == 'discrete' and not few_registers)
    score: 2 + suits / 2 if unsplit else -1

  split:
    doc: Several workgroups share each head's keys, so that a long cache fills the device.
    include: [attending, splitting]
    axes:
      tile:
        - {threads: 256, keys: 4, heads: 1}
        - {threads: 256, keys: 2, heads: 4}
    steps:
      attend: {include: attend}

  whole_shuffled:
    doc: As `whole`, with each team inside a subgroup.
    include: [shuffling, shuffle]
    axes:
      tile:
        - {threads: 512, keys: 4, heads: 1}
        - {threads: 512, keys: 6, heads: 1}
    exclude: (dtype == 'f16') != (tile.keys == 6)
    params: {splits: 1}
    score: 2.25 + bonus if unsplit else -1

  split_shuffled:
    doc: As `split`, with each team inside a subgroup.
    include: [shuffling, splitting]
    axes:
      tile:
        - {threads: 256, keys: 4, heads: 1}
        - {threads: 256, keys: 4, heads: 2}
    steps:
      attend: {include: shuffle}
