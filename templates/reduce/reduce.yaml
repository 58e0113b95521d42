family:
  sum:
    doc: The sum over some axes, kept in f32 for floats.
    include: [textures, programs]
    reference: reference.py:total
  mean:
    doc: The mean over some axes, summed in f32.
    include: [textures, programs]
    reference: reference.py:mean
    axes: {dtype: [f32, f16]}
  max:
    doc: The largest value over some axes, or NaN if there is one. Of nothing, it is the lowest value.
    include: [textures, programs]
    reference: reference.py:largest
  min:
    doc: The smallest value over some axes, or NaN if there is one. Of nothing, it is the highest value.
    include: [textures, programs]
    reference: reference.py:smallest
  prod:
    doc: The product over some axes, kept in f32 for floats.
    include: [textures, programs]
    reference: reference.py:product
    check: {ranges: {x: [0.99, 1.01]}}
  vector_norm:
    doc: The sum of the sizes or the squares over some axes, kept in f32.
    include: programs
    reference: reference.py:vector_norm
    axes: {dtype: [f32, f16]}
    attrs:
      kind: {type: enum, values: [l2, l1, squares], default: l2, doc: "`l2` is the root of `squares`."}
  checked_sum:
    doc: As `sum` for i32, but a total that does not fit is an error.
    reference: reference.py:total
    axes: {dtype: [i32]}
    faults: &overflow
      overflow: a result does not fit in i32, the widest integer that the device holds
    values: {words: 2}
  checked_prod:
    doc: As `prod` for i32, but a product that does not fit is an error.
    reference: reference.py:product
    axes: {dtype: [i32]}
    faults: *overflow
    values: {words: 2}
    check: {ranges: {x: [-2 if count < 31 else -1, 2 if count < 31 else 1]}}

inputs:
  x: ...
outputs:
  y: ...[kept[i] for i in range(x.rank) if keepdims or i not in reduced]
attrs:
  axes: {type: i32, max_length: 6, default: [], doc: "The axes to reduce, or none for all."}
  keepdims: {type: bool, default: false, doc: "Keep each reduced axis, with size 1."}
values:
  reduced: "[i for i in range(x.rank) if len(axes) == 0 or i in axes or i - x.rank in axes]"
  kept: "[1 if i in reduced else x.shape[i] for i in range(x.rank)]"
  count: prod([x.shape[i] for i in reduced])
  words: 1  # in a partial total
  spatial: x.rank >= 3 and x.rank - 1 in reduced and x.rank - 2 in reduced
  threads: 256 if device.max_workgroup_threads >= 256 else 128
assert:
  - {that: "all([-x.rank <= a < x.rank for a in axes])", else: an axis is out of range}
  - {that: len(axes) == 0 or len(axes) == len(reduced), else: an axis is repeated}
check:
  cases:
    - {x: [5, 260], axes: [-1]}
    - {x: [70, 12], axes: [0], keepdims: true}
    - {x: [2, 8, 5, 7], axes: [2, 3], keepdims: true}
    - {x: [2, 5, 9, 4], axes: [-1, -2]}
    - {x: [2, 3, 2, 3, 2, 4], axes: [0, 2, 4]}
    - {x: [3, 5, 41, 33]}
    - {x: [2, 0], axes: [1]}

kernels:
  teams:
    template: teams.wgsl.j2
    axes:
      dtype: [f32, f16, i32]
      layout: [row_major, channels_last]
    exclude: &whole_numbers {dtype: i32, layout: channels_last}
    # With H and W gone, what is left has the same order in both layouts.
    when: &ordered layout == 'row_major' or spatial
    layouts: &row_major {y: row_major}
    params: &teams
      order: >-
        range(x.rank) if layout == 'row_major'
        else range(x.rank - 3) + [x.rank - 2, x.rank - 1, x.rank - 3]
      stored: "[x.shape[i] for i in order]"
      kept_runs: {value: "broadcast_runs([kept[i] for i in order], stored)", length: 9}
      reduced_runs:
        value: broadcast_runs([x.shape[i] if i in reduced else 1 for i in order], stored)
        length: 9
      kept_depth: 1 + len([i for i in [5, 8] if kept_runs[i] > 0])
      reduced_depth: 1 + len([i for i in [5, 8] if reduced_runs[i] > 0])
      # Neighbours in memory go to different outputs, as in the sum of each column.
      across: kept_runs[0] == 1 and kept_runs[2] > 0
      width: 4 if (kept_runs[1] if across else reduced_runs[1]) % 4 == 0 else 1
      loads: count if across else count // width
      # Across, up to 16 teams stand side by side so that their loads coalesce.
      most_lanes: threads // min(kept_runs[1] // width, 16) if across else threads
      # Loads for each thread: few for low latency, or many to outweigh the team's work.
      wanted: 16 if x.size > 4194304 and loads >= 128 else 4
      lanes: 2 ** log2(max(1, min(most_lanes, loads // wanted)))
      groups: ceil_div(y.size // (width if across else 1), threads // lanes)
      parts: max(1, min(1024 // max(groups, 1), loads // (8 * lanes)))
    specialize: &fixed [across, width, lanes, kept_depth, reduced_depth]
    workgroup: threads
    grid: groups

  split:
    doc: For few outputs of many values each, several workgroups share each output.
    axes:
      dtype: [f32, f16, i32]
      layout: [row_major, channels_last]
      sums: [f32, i32]
    exclude: [*whole_numbers, "(dtype == 'i32') != (sums == 'i32')"]
    when: *ordered
    layouts: *row_major
    params: *teams
    score: parts - 3.5
    scratch:
      partial: {shape: "y.size, parts, words", dtype: sums}
    steps:
      parts:
        template: teams.wgsl.j2
        specialize: *fixed
        workgroup: threads
        grid: groups, parts
      finish:
        template: finish.wgsl.j2
        params:
          mergers: threads if parts > 256 else 32 if parts > 16 else 1
        specialize: mergers
        workgroup: threads
        grid: ceil_div(y.size, threads // mergers)

parts:
  programs:
    include: common/activations.yaml:short_program
    program: {input: x}
  textures:
    kernels:
      texels:
        template: texels.wgsl.j2
        axes:
          dtype: [f32, f16]
          layout: [texture_channels]
        when: spatial and len(reduced) == 2
        layouts: {y: row_major}
        params:
          lanes: threads if count > 1024 else 32 if count > 16 else 1
          planes: prod(x.shape[:-3]) * ceil_div(x.shape[-3], 4)
        specialize: lanes
        workgroup: threads
        grid: ceil_div(planes, threads // lanes)
