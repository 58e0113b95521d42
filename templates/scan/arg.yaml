family:
  argmax:
    doc: The index of the largest value along an axis. NaN counts as the largest.
    reference: reference.py:argmax
  argmin:
    doc: The index of the smallest value along an axis. NaN counts as the smallest.
    reference: reference.py:argmin

inputs:
  x: ...
outputs:
  y: {shape: "...x.shape[:along] + ([1] if keepdims else []) + x.shape[along + 1:]", dtype: i32}
attrs:
  axis: {type: i32, default: -1, doc: The axis to search.}
  keepdims: {type: bool, default: false, doc: "Keep that axis, with size 1."}
  select_last_index: {type: bool, default: false, doc: "Of equal values take the last, not the first."}
values:
  along: axis % x.rank
  length: x.shape[axis]
  inner: prod(x.shape[along + 1:])
  lines: x.size // max(length, 1)
assert:
  - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
  - {that: length > 0, else: the axis is empty}
check:
  cases:
    - {x: [3, 5000]}
    - {x: [5, 197], select_last_index: true}
    - {x: [2, 37, 5], axis: 1, keepdims: true}
    - {x: [2, 700, 5], axis: 1}

parts:
  search:
    include: lines.yaml:teams
    axes:
      dtype: [f32, f16, i32]
    params:
      width: 4 if length % 4 == 0 and not across else 1
      loads: length // width
      # Loads for each thread: few for low latency, or many to outweigh the team's work.
      wanted: 16 if x.size > 16384 * device.multiprocessors and loads >= 128 else 4
      lanes: 2 ** log2(max(1, min(most_lanes, loads // wanted)))
  step:
    template: arg.wgsl.j2
    specialize: [across, width, lanes]
    workgroup: threads

kernels:
  teams:
    include: [search, step]
    grid: groups

  single:
    doc: Along an axis of size 1, every index is 0.
    template: first.wgsl.j2
    axes:
      dtype: [f32, f16, i32]
    when: length == 1
    score: 2
    workgroup: 128
    grid: ceil_div(y.vectors, 512)

  split:
    doc: For few long lines, several workgroups share each line.
    include: search
    params:
      parts: max(1, min(spare, loads // (4 * lanes)))
    score: 1 if parts >= 3 and loads >= 24 * lanes else -1
    scratch:
      partial: {shape: "lines, parts, 2", dtype: u32}
    steps:
      parts: {include: step, grid: "groups, parts"}
      finish:
        template: best.wgsl.j2
        params:
          mergers: threads if parts > 128 else 32 if parts > 8 else 1
        specialize: mergers
        workgroup: threads
        grid: ceil_div(lines, threads // mergers)
