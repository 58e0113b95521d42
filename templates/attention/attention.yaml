op: attention
doc: |
  y = softmax(softcap(scale * q @ k.T) + mask) @ v, without ever storing the scores. Sums are kept
  in f32, and a query that sees no key gives zeros.

  A key that `keep`, `causal` or `window` hides may hold anything, as its score is replaced. `mask`
  is only added, and a hidden value is multiplied by 0, so a NaN there can reach the result.

  Query t stands at place `position + offset + t` among the keys, which is what `causal` and
  `window` measure from. With `position`, `k` and `v` are a cache: only the keys up to the last
  query's place are live, and the rest are never read. To give each batch its number of live keys
  instead, pass those as `position` with `offset=-T`. More live keys than `k` holds are an error.
inputs:
  q: {shape: "B, q1, q2, D", doc: "[B, H, T, D], or [B, T, H, D] without `heads_first`."}
  k: {shape: "B, k1, k2, D", doc: "[B, G, S, D] or [B, S, G, D]. Each head serves H / G of `q`'s."}
  v: {shape: "B, k1, k2, E", doc: "As `k`, with a head size of its own."}
  mask:
    shape: ...
    dtype: mask_dtype
    optional: true
    broadcast: true
    doc: >-
      Added to the scores, in f32 or the dtype of `q`. It broadcasts to [B, H, T, S]; 2 to S - 1
      columns hide the other keys.
  keep: {shape: ..., dtype: bool, optional: true, broadcast: true, doc: As `mask`; false hides a key.}
  position:
    shape: positions
    dtype: i32
    optional: true
    doc: The number of keys before the first query, for each batch or one for all.
outputs:
  y: B, q1, q2, E
attrs:
  heads_first: {type: bool, default: true, doc: Heads come before tokens in every operand.}
  causal: {type: bool, default: false, doc: A query sees no key past its own place.}
  offset: {type: i32, default: 0, min: -1e9, max: 1e9, doc: Added to every query's place.}
  window:
    type: i32
    length: 2
    default: -1
    min: -1
    max: 1e9
    doc: How many keys a query sees before its place, and how many after. -1 is all.
  scale: {type: f32, default: 0.0, doc: 0 stands for 1 / sqrt(D).}
  softcap: {type: f32, default: 0.0, min: 0, doc: "Above 0, a score s becomes softcap * tanh(s / softcap)."}
  fill:
    type: f32
    default: -.inf
    doc: The score of a key where `keep` is false, before `mask` is added. Only -inf hides it for sure.
  nan_rows:
    type: enum
    values: [zero_if_empty, nan, zero]
    default: zero_if_empty
    doc: >-
      The weights of a query whose softmax is NaN, because its keys are all hidden or a score is NaN
      or infinite: zeros in the first case only, NaN in both, or zeros in both.
values:
  H: q1 if heads_first else q2
  T: q2 if heads_first else q1
  G: k1 if heads_first else k2
  S: k2 if heads_first else k1
  sharing: H // max(G, 1)
  queries: B * H * T
  rows: sharing * T  # the queries that read one head of keys
  work: queries * S * (D + E)
  # The rows from one head to the next, and from one token to the next.
  q_steps: {value: "[T, 1] if heads_first else [1, H]", length: 2}
  k_steps: {value: "[S, 1] if heads_first else [1, G]", length: 2}
  # The kernels keep scores halved.
  half_scale: (scale if scale != 0 else 1 / sqrt(max(D, 1))) / 2
  capped: softcap > 0
  half_cap: softcap / 2
  fills: not fill < -3.5e38
  half_fill: fill / 2 if fills else 0.0
  empty_bits: 0x7fc00000 if nan_rows == 'nan' and S > 0 else 0
  guarded: nan_rows == 'zero'
  plain: softcap == 0 and not has_mask and not has_keep
  unscaled: plain and 1e-20 < half_scale < 1e10  # the scale can wait until the exponent
  behind: {value: "window[0]", type: i32}
  ahead: {value: "0 if causal else window[1]", type: i32}
  has_behind: behind >= 0
  has_ahead: ahead >= 0
  mask_sizes: nchw(mask.shape) if has_mask else [1, 1, 1, 1]
  keep_sizes: nchw(keep.shape) if has_keep else [1, 1, 1, 1]
  mask_steps: {value: "[strides(mask_sizes)[i] if mask_sizes[i] > 1 else 0 for i in range(4)]", length: 4}
  keep_steps: {value: "[strides(keep_sizes)[i] if keep_sizes[i] > 1 else 0 for i in range(4)]", length: 4}
  covered: min([S] + [n for n in [mask_sizes[3], keep_sizes[3]] if n != 1])
assert:
  - {that: H == G * sharing, else: the heads of `q` must be a multiple of those of `k`}
  - {that: "not has_position or positions in [1, B]", else: "`position` must hold 1 or B values"}
  - that: >-
      mask.rank <= 4 and mask_sizes[3] <= max(S, 1)
      and all([mask_sizes[i] in [1, [B, H, T][i]] for i in range(3)])
    else: "`mask` must broadcast to [B, H, T, S]"
  - that: >-
      keep.rank <= 4 and keep_sizes[3] <= max(S, 1)
      and all([keep_sizes[i] in [1, [B, H, T][i]] for i in range(3)])
    else: "`keep` must broadcast to [B, H, T, S]"
faults:
  outside: "`position` makes more keys live than `k` holds. Keep `position + offset + T` within its capacity, or make the caches larger."
reference: reference.py:attention
check:
  ranges:
    position: ["min(-2, S - T - offset)", S - T - offset]
    offset: [-3, 3]
    window: [-1, 40]
    scale: [0, 0.5]
    softcap: [0, 5]
    fill: [-9, 3]
  cases:
    - {q: [1, 2, 1, 5], k: [1, 1, 3, 5], v: [1, 1, 3, 37]}
    - {q: [2, 10, 1, 64], k: [2, 2, 700, 64], v: [2, 2, 700, 64], position: [2], causal: true}
    - {q: [1, 70, 2, 32], k: [1, 200, 1, 32], v: [1, 200, 1, 32], heads_first: false, causal: true, offset: 130}
    - {q: [2, 2, 5, 24], k: [2, 2, 67, 24], v: [2, 2, 67, 16], mask: [2, 1, 5, 67], softcap: 2.0}
    - {q: [1, 2, 33, 32], k: [1, 1, 140, 32], v: [1, 1, 140, 32], keep: [2, 1, 130]}
    - {q: [1, 2, 9, 8], k: [1, 1, 70, 8], v: [1, 1, 70, 8], keep: [9, 70], mask: [2, 1, 70], fill: -1.5}
    - {q: [1, 1, 130, 64], k: [1, 1, 130, 64], v: [1, 1, 130, 64], mask: [130]}
    - {q: [1, 2, 3, 136], k: [1, 1, 330, 136], v: [1, 1, 330, 136], keep: [3, 330], offset: 300, window: [280, 3]}
    - {q: [1, 6, 45, 36], k: [1, 2, 150, 36], v: [1, 2, 150, 18], causal: true, offset: 105}
    - {q: [1, 1, 18, 264], k: [1, 1, 70, 264], v: [1, 1, 70, 272]}
    - {q: [1, 1, 20, 128], k: [1, 1, 330, 128], v: [1, 1, 330, 128], offset: 300, window: [280, 3]}

each_kernel:
  strided:  # In a graph, heads may be slices of one projection, and in any order.
    q: {run: D}
    k: {run: D, pitch: "k_steps[1] * D", lines: S}
    v: {run: E, pitch: "k_steps[1] * E", lines: S}
    y:

parts:
  # A mask is f32, or has the dtype of `q`. With no mask, only one of those variants is needed.
  masked:
    exclude: {dtype: f32, mask_dtype: f16}
    when: has_mask or mask_dtype == dtype

  # For a few queries. A thread loads `width` elements at once: 16 bytes, or else one element.
  decoding:
    include: masked
    exclude: [{dtype: f32, width: 8}, {dtype: f16, width: 4}]
    when: T < 8 and D % width == 0 and E % width == 0
    params:
      columns: 8 if E <= 8 * width else 16

  # For many queries, `tile_rows` at a time.
  many:
    include: masked
    params:
      # Heads that share keys make up for few tokens, once reading the keys is the limit.
      # So do wide heads, on a card with arithmetic to spare.
      crowded: rows >= 8 or (T > 1 and T * D >= 320 and device.kind == 'discrete')
      enough: T >= 8 or (crowded and B * G * S >= 256 * device.multiprocessors)
      # Causal tiles differ in length. So heads run together in sections of a few waves, the longest
      # tiles first: the last wave is short, and a section's keys stay in the cache.
      sections: max(1, heads if ahead < 0 else min(heads, tasks // (4 * device.multiprocessors)))
      together: max(1, ceil_div(heads, sections))

  # A tile's rows may come from any heads that share keys, and its sums are a band of the columns.
  packed:
    include: [many, common/registers.yaml:registers]
    params:
      heads: B * G
      tiles: ceil_div(rows, tile_rows)
      bands: ceil_div(E, tile.columns)
      tasks: heads * tiles * bands
      on_cpu: device.kind == 'cpu'

  whole:
    params: {splits: 1}
    grid: together, tiles * bands, ceil_div(heads, together)

  # Several workgroups share a tile's keys. A multiprocessor runs `resident` of them at once.
  split:
    params:
      room: resident * device.multiprocessors // max(tasks, 1)
      most_splits: 2 ** log2(max(2, min(S // 128, room, 64)))
      splits: most_splits
      worth_merging: room >= 2 and S >= 1024 and room * S >= 8192
    scratch:
      parts: queries, splits, E + 4
    steps:
      attend:
        grid: together, tiles * bands * splits, ceil_div(heads, together)
      merge:
        template: merge.wgsl.j2
        specialize: [splits]
        workgroup: 64

  registers:
    include: packed
    when: not aligned or (D % 4 == 0 and E % 4 == 0)
    params:
      tile_rows: tile.rows
      resident: 2
      widest: 256 if many_registers else 64 if few_registers else 128
      in_pieces: D % 16 == 0 and not on_cpu
      maskable: on_cpu or not plain  # a GPU saves registers without the code for masks

  fragments:
    include: packed
    when:
      - len(suitable) > 0 and device.min_subgroup_size == lanes
      - tile.subgroups * lanes % (max(tile.depth, tile.columns) // 8) == 0
      - rolled or not on_cpu
      # Devices with short fragments have the registers for few of them.
      - fragment_m == 16 or tile.down * tile.columns <= 64
    params:
      lanes: device.subgroup_size
      shapes: device.matrix_shapes
      # Where the shapes with sides of 8 or 16 start, the largest first.
      suitable: "[3 * i for i in range(len(shapes) // 3) if all([side in [8, 16] for side in shapes[3 * i:3 * i + 3]])]"
      fragment: shapes[suitable[0]:suitable[0] + 3] if len(suitable) > 0 else [16, 16, 16]
      fragment_m: fragment[0]
      fragment_n: fragment[1]
      fragment_k: fragment[2]
      tile_rows: tile.subgroups * tile.down * fragment_m
      resident: 8 // tile.subgroups
      aligned: D % 8 == 0 and E % 8 == 0
      chunked: D > tile.depth
      # A head that is narrower than the tile is padded only to 16.
      depth: tile.depth if rolled else min(round_up(max(D, 1), 16), tile.depth)
      columns: tile.columns if rolled else round_up(ceil_div(max(E, 1), max(bands, 1)), 16)
      # The best tile goes over the heads the fewest times, and is tall if that still fills the device.
      passes: max(1, ceil_div(D, tile.depth) * bands)
      tall: rows > 64 and heads * ceil_div(rows, 128) >= device.multiprocessors
      rank: 10 if few_registers else 50  # with few registers, every tile spills heavily
      preference: rank - 2 * log2(passes) - tile.depth / 256 + (0.5 if tall == (tile_rows > 64) else 0)

  unrolled_fragments:
    template: prefill_fragments.glsl.j2
    specialize:
      [fragment_m, fragment_n, fragment_k, lanes, depth, columns, aligned, chunked, unscaled, capped, has_mask, has_keep, guarded]
    workgroup: tile.subgroups * lanes

  # A software driver takes seconds over each pipeline, so one serves every call.
  rolled_fragments:
    template: prefill_fragments.glsl.j2
    specialize: [fragment_m, fragment_n, fragment_k, lanes, depth, columns, on_cpu]
    workgroup: tile.subgroups * lanes

  software:
    include: fragments
    axes:
      dtype: [f16]
      tile: [{name: 32x32, depth: 32, columns: 32, keys: 16, subgroups: 4, down: 1, skips: true}]
      mask_dtype: [f32, f16]
    score: -2
    params: {rolled: "True"}

  mma_tiles:
    include: packed
    when:
      - D % 8 == 0 and E % 8 == 0 and D > 0 and E > 0
      - fragment_registers <= 240
    params:
      threads: 32 * tile.teams * tile.slices
      tile_rows: 16 * tile.teams * tile.down
      resident: 2
      # Heads are padded to steps of 32 in the depth, and to panels of 32 in a band of the columns.
      steps: max(1, ceil_div(D, 32))
      panels: max(1, ceil_div(E, 32 * max(bands, 1)))
      exact: D == 32 * steps and E == 32 * panels * bands
      mask_in_fours: has_mask and mask_sizes[3] % 4 == 0
      fragment_registers: >-
        tile.down * (8 * steps + 16 * panels + tile.keys // 2) + (steps + panels) * tile.keys // (8 * tile.teams)
    strided:
      q: {run: D, align: 8}
      k: {run: D, align: 8, pitch: "k_steps[1] * D", lines: S}
      v: {run: E, align: 4, pitch: "k_steps[1] * E", lines: S}
      y: {run: E, align: 4}

  mma:
    include: [mma_tiles, common/registers.yaml:nvidia_fragments]
    when: device.subgroup_size == 32

  mma_step:
    template: prefill_mma.glsl.j2
    specialize:
      [steps, panels, exact, sharing, bands, has_position, has_behind, unscaled, capped, has_mask, mask_in_fours, has_keep, guarded]
    workgroup: threads

# These scores are ranks, not times. `prefill_mma` (about 80) wins wherever it applies. Otherwise, with
# few queries, the decode kernels win, by their width. With `enough`, the order is `prefill_fragments`
# (50, but 10 where it spills) and `prefill` (20). The smaller terms choose among a kernel's tiles and
# its split form.
kernels:
  decode:
    doc: A workgroup for each query, where they are few. With a width of 1, heads have any size.
    include: decoding
    template: decode.wgsl.j2
    axes:
      dtype: [f32, f16]
      width: [1, 4, 8]
      mask_dtype: [f32, f16]
    score: width
    params:
      heads: 1
      splits: 1
    specialize: [columns]
    workgroup: 256
    grid: H, B * T, ceil_div(E, columns * width)

  decode_split:
    doc: Several workgroups share each query's keys, so that a long cache fills the device.
    include: decoding
    axes:
      dtype: [f32, f16]
      width: [1, 4, 8]
      heads: [1, 4]
      mask_dtype: [f32, f16]
    exclude: {width: 1, heads: 4}
    params:
      teams: G * ceil_div(sharing, heads)
      # Each split needs over 128 keys, and 8 workgroups fill a multiprocessor.
      room: 8 * device.multiprocessors // max(B * T * teams, 1)
      splits: 2 ** log2(max(2, min((S - 1) // 128, room, 64)))
      worth_merging: splits > 2 or (heads > 1 and S > 512)
      # Heads that share keys go together once there is work enough for reading to be the limit.
      worth_sharing: sharing > 1 and B * T * G * S >= 256 * device.multiprocessors
    score: width + (0.5 if heads == 1 else 0.6 if worth_sharing else 0) if worth_merging else -1
    scratch:
      parts: queries, splits, E + 4
    steps:
      attend:
        template: decode.wgsl.j2
        specialize: [columns]
        workgroup: 256
        grid: teams, B * T, ceil_div(E, columns * width) * splits
      merge:
        template: merge.wgsl.j2
        specialize: [splits]
        workgroup: 64

  prefill:
    doc: Tiles of queries against tiles of keys. Without `aligned` it serves every shape.
    include: [registers, whole]
    template: prefill.wgsl.j2
    axes:
      dtype: [f32, f16]
      tile:
        - {rows: 32, columns: 64}
        - {rows: 32, columns: 128}
        - {rows: 32, columns: 256}
        - {rows: 64, columns: 64}
      aligned: [true, false]
      mask_dtype: [f32, f16]
    exclude: not aligned and tile.rows + tile.columns > 96
    params:
      needed: tile.columns < 2 * E and tile.columns <= widest
      tall: many_registers and rows > 32 and heads * ceil_div(rows, 64) >= (4 if plain and ahead < 0 else 8) * device.multiprocessors
      fit: tile.columns / (256 if needed else -256) + (0 if tile.rows == 32 else 0.1 if tall else -0.1)
    score: 20 + (4 if aligned else 0) + fit if enough else -2
    specialize: [maskable, in_pieces, on_cpu]
    workgroup: 128

  prefill_split:
    doc: The same, where the tiles are too few to fill the device and the keys are many.
    include: [registers, split]
    axes:
      dtype: [f32, f16]
      tile: [{rows: 32, columns: 64}, {rows: 32, columns: 128}]
      aligned: [true]
      mask_dtype: [f32, f16]
    params:
      # The busiest multiprocessor has a third more tiles than the mean, or one more than the four that it runs at once.
      busiest: ceil_div(tasks, device.multiprocessors)
      uneven: >-
        S >= 1024 and ahead < 0 and room <= 1
        and (busiest * device.multiprocessors > 1.3 * tasks or (busiest == 5 and S >= 2048))
      splits: 4 if uneven else most_splits
      suits: (min(E, widest) <= 64) == (tile.columns == 64) and (worth_merging or (uneven and E <= 64))
    score: 26 if enough and suits else -2
    steps:
      attend: {template: prefill.wgsl.j2, specialize: [maskable, in_pieces, on_cpu], workgroup: 128}

  prefill_fragments:
    doc: Tensor cores through VK_KHR_cooperative_matrix, for heads of any size.
    include: [fragments, whole, unrolled_fragments]
    axes:
      dtype: [f16]
      tile:  # a subgroup takes `down` fragments of rows, and `skips` the keys that none of them sees
        - {name: 64x64, depth: 64, columns: 64, keys: 64, subgroups: 4, down: 1, skips: true}
        - {name: 128x64, depth: 64, columns: 64, keys: 32, subgroups: 4, down: 2, skips: false}
        - {name: 64x128, depth: 128, columns: 128, keys: 64, subgroups: 4, down: 1, skips: true}
        - {name: 128x128, depth: 128, columns: 128, keys: 64, subgroups: 8, down: 1, skips: false}
        - {name: 128x256, depth: 256, columns: 128, keys: 32, subgroups: 8, down: 1, skips: false}
      mask_dtype: [f32, f16]
    when: E % 4 == 0
    score: preference if enough else -2
    params: {rolled: "False"}

  prefill_fragments_split:
    doc: The same with the keys shared out. It also serves the values whose size is no multiple of 4.
    include: [fragments, split]
    axes:
      dtype: [f16]
      tile:
        - {name: 64x64, depth: 64, columns: 64, keys: 64, subgroups: 4, down: 1, skips: true}
        - {name: 64x128, depth: 128, columns: 128, keys: 64, subgroups: 4, down: 1, skips: true}
        - {name: 128x256, depth: 256, columns: 128, keys: 32, subgroups: 8, down: 1, skips: true}
      mask_dtype: [f32, f16]
    score: preference + (1 if worth_merging else -1) if enough else -2
    params: {rolled: "False"}
    steps:
      attend: {include: unrolled_fragments}

  prefill_fragments_rolled:
    doc: "`prefill_fragments` for a software driver, where it runs only to be checked."
    include: [software, whole, rolled_fragments]
    when: E % 4 == 0

  prefill_fragments_split_rolled:
    doc: "`prefill_fragments_split` for a software driver."
    include: [software, split]
    steps:
      attend: {include: rolled_fragments}

  prefill_mma:
    doc: NVIDIA's tensor cores, with the scores kept in registers.
    include: [mma, whole, mma_step]
    axes:
      dtype: [f16]
      tile:  # `teams` subgroups have `down` fragments of rows each, or `slices` of them share the keys out
        - {name: 16x16, teams: 1, slices: 1, down: 1, keys: 16, columns: 128, inner: false}
        - {name: 16x128, teams: 1, slices: 4, down: 1, keys: 32, columns: 128, inner: false}
        - {name: 32x128, teams: 1, slices: 4, down: 2, keys: 32, columns: 128, inner: true}
        - {name: 64x32, teams: 4, slices: 1, down: 1, keys: 32, columns: 128, inner: false}
        - {name: 64x64, teams: 4, slices: 1, down: 1, keys: 64, columns: 128, inner: false}
        - {name: 128x32, teams: 4, slices: 1, down: 2, keys: 32, columns: 128, inner: true}
        - {name: 128x32_wide, teams: 8, slices: 1, down: 1, keys: 32, columns: 128, inner: true}
        - {name: 64x32_whole, teams: 4, slices: 1, down: 1, keys: 32, columns: 256, inner: false}
        - {name: 128x32_whole, teams: 8, slices: 1, down: 1, keys: 32, columns: 256, inner: false}
        - {name: 128x64, teams: 8, slices: 1, down: 1, keys: 64, columns: 128, inner: true}
      mask_dtype: [f32, f16]
    params:
      narrow: steps + panels <= 4  # the registers hold two fragments of rows, or three workgroups
      sliceable: steps <= 12
      # The fragments of 16 rows for each multiprocessor. Causal ones see half of the keys.
      load: heads * bands * ceil_div(rows, 16) / device.multiprocessors
      busy: load / (1 if ahead < 0 else 2)
      few: sliceable and (rows <= 32 or load <= (3 if narrow else 2))
      long: narrow and S >= 1024
      tall: rows > 64 and (long and busy > 10 if narrow else busy > 4)
      best_rows: 16 if few else 128 if tall else 32 if long and load <= 10 else 64
      best_down: 2 if long and not few and steps + panels > 2 else 1
      # Short rounds pad fewer keys, and leave workgroup memory for more workgroups.
      short: >-
        (steps > 6 and not tall)
        or (load > 4 and ((S < 256 and (S - 1) % 64 < 32) or (not narrow and rows <= 64)))
      best_round: (16 if load > 3 and S <= 1024 // max(rows, 16) else 128) if few else 32 if short else 64
      misfit: >-
        4 * abs(log2(tile_rows) - log2(best_rows)) + 2 * abs(tile.down - best_down)
        + abs(log2(tile.slices * tile.keys) - log2(best_round)) / 2
      # Only `prefill_fragments_split` shares out the keys of the widest heads.
      starved: not sliceable and S >= 1024 and S * device.multiprocessors >= 8192 * heads * bands * ceil_div(rows, 128)
      # A `whole` tile works the scores out once for wide values, where two bands would each do it.
      whole: tile.columns > 128
      waves: "[ceil_div(n * heads * ceil_div(rows, 128), device.multiprocessors) for n in [1, 2]]"
      whole_suits: >-
        E > 128 and rows > tile_rows // 2 and 2 * heads * ceil_div(rows, 128) > device.multiprocessors
        and (tile_rows == 64) == (steps + panels <= 12) and (tile_rows == 64 or 1.7 * waves[0] <= waves[1])
    score: (80.5 if whole_suits else -2) if whole else 80 - misfit if sliceable or (enough and not starved) else -2
    specialize: [splits]

  prefill_mma_split:
    doc: The same with the keys shared out.
    include: [mma, split]
    axes:
      dtype: [f16]
      tile: [{name: 16x128, teams: 1, slices: 4, down: 1, keys: 32, columns: 128, inner: false}]
      mask_dtype: [f32, f16]
    score: 81 if worth_merging else -2
    steps:
      attend: {include: mma_step}

  prefill_mma_waves:
    doc: For wide values, with the keys shared out so that the last wave of workgroups is nearly full.
    include: [mma, split]
    axes:
      dtype: [f16]
      tile:
        - {name: 128x32_whole, teams: 8, slices: 1, down: 1, keys: 32, columns: 256, inner: false}
      mask_dtype: [f32, f16]
    params:
      # The keys that a multiprocessor goes through for each number of splits, with an allowance for merging.
      lengths: "[ceil_div(tasks * n, device.multiprocessors) * (S // n + (64 if n == 1 else 256)) for n in range(1, 9)]"
      splits: min([n for n in range(2, 9) if lengths[n - 1] == min(lengths[1:])])
    score: 80.75 if E > 128 and rows > 64 and ahead < 0 and S >= 2048 and lengths[splits - 1] < 0.85 * lengths[0] else -2
    steps:
      attend: {include: mma_step}
