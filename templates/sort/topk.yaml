op: topk
doc: |
  The k largest or smallest values along the last axis, best first, and their indices.
  Equal values keep their order, and NaN counts as the largest. With k as long as the axis, it sorts.
inputs:
  x: ..., L
outputs:
  values: ..., k
  indices: {shape: "..., k", dtype: i32}
attrs:
  k: {type: u32, doc: How many to take.}
  largest: {type: bool, default: true, doc: "Take the largest, else the smallest."}
values:
  lines: prod(x.lead)
  work: 64 * x.size
assert:
  - {that: k <= L, else: "`k` is more than the axis holds"}
reference: reference.py:topk
check:
  cases:
    - {x: [37, 8], k: 2}
    - {x: [3, 197], k: 197, largest: false}
    - {x: [2, 5000], k: 10}
    - {x: [1, 9000], k: 1024, largest: false}
    - {x: [3, 1500], k: 1100}
    - {x: [2, 9500], k: 2100}
    - {x: [1, 10000], k: 10000}

each_kernel:
  axes:
    dtype: [f32, f16, i32]
  params:
    threads: 256 if device.max_workgroup_threads >= 256 else 128

kernels:
  short:
    doc: Each value counts those of its line that beat it.
    template: short.wgsl.j2
    when: 0 < L <= threads
    score: 2 if L <= 150 or lines < 2 * device.multiprocessors else 0.5
    params:
      together: threads // L
      quads: ceil_div(L, 4)
    specialize: quads
    workgroup: threads
    grid: ceil_div(lines, together)

  lines:
    doc: A workgroup narrows each line down by histograms, and sorts what is left.
    template: lines.wgsl.j2
    axes:
      key: [wide, narrow]  # two words each, or one
    exclude: key == 'narrow' and dtype != 'f16'
    when: k <= 4096 and (L <= 8192 or not one_word)
    params:
      one_word: key == 'narrow'
      capacity: min(2 ** log2(4 * max(k, 64) - 1), max(1024, 2 ** log2(2 * max(k, 1) - 1)))
      few: lines < 2 * device.multiprocessors
      team: >-
        2 ** log2(min(1024, device.max_workgroup_threads)) if few and L >= 8192
        else min(capacity // 4, 2 ** log2(device.max_workgroup_threads)) if capacity > 1024
        else threads if few or L > 1024 else 64
    score: -1 if few and L > 96 * team else 1.1 if one_word else 1
    specialize: capacity
    workgroup: team
    grid: lines

  split:
    doc: For few long lines, or a large k. Several workgroups share each line.
    params:
      spare: ceil_div(8 * device.multiprocessors, max(lines, 1))
      share: round_up(ceil_div(max(L, 1), spare), 8 * threads)
      parts: ceil_div(L, share)
      # The search stops once no more than `enough` keys could be among the best.
      enough: max(1024, k + k // 4)
      narrows: L > max(enough, tile)
      roomiest: min(4096, 8 * device.max_workgroup_threads, device.max_workgroup_memory // 8 - 4)
      tile: 2 ** log2(min(roomiest, 2 * max(1024, min(enough, L)) - 1))
      tiles: ceil_div(L, tile)
      # How many runs a merge joins. A key searches three others at a time, unless it soon drops out.
      ways: min([n for n in range(4 if k > tile else 31, 65) if n % 3 == 1 and n ** 4 >= tiles] + [128])
      merges: min([n for n in range(1, 4) if ways ** n >= tiles] + [4])
      sorters: min(tiles, max(spare, ceil_div(k, tile)))
    scratch:
      # Three histograms for each line, and then the number of its candidates.
      counts: {shape: "lines, 3073", dtype: u32}
      even: {shape: "lines, L, 2", dtype: u32}
      odd: {shape: "lines, L, 2", dtype: u32}
    atomic: {counts: 0}
    steps:
      count1: {include: narrowing, params: {level: 0}}
      count2: {include: narrowing, params: {level: 1}}
      count3: {include: narrowing, params: {level: 2}}
      collect: {include: narrowing, params: {level: 3}}
      sort:
        template: tiles.wgsl.j2
        specialize: tile
        workgroup: min(tile // 4, 2 ** log2(device.max_workgroup_threads))
        grid: sorters, lines
      merge1: {include: merging, params: {level: 0}}
      merge2: {include: merging, params: {level: 1}}
      merge3: {include: merging, params: {level: 2}}
      merge4: {include: merging, params: {level: 3}}
      pick: {template: values.wgsl.j2, writes: values}

parts:
  narrowing:
    template: narrow.wgsl.j2
    workgroup: threads
    grid: parts if narrows or level == 3 else 0, lines
  merging:
    template: merge.wgsl.j2
    params:
      # Only the last `merges` of these steps are dispatched.
      earlier: max(level + merges - 4, 0)
      run_length: min(tile * ways ** earlier, L)
    workgroup: threads
    grid: min(ceil_div(L, threads), max(spare, ceil_div(k, threads))) if level + merges >= 4 else 0, lines
