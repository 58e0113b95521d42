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
assert:
  - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
  - {that: length > 0, else: the axis is empty}
check:
  cases:
    - {x: [3, 5000]}
    - {x: [5, 197], select_last_index: true}
    - {x: [2, 37, 5], axis: 1, keepdims: true}

kernels:
  teams:
    template: arg.wgsl.j2
    axes:
      dtype: [f32, f16, i32]
    params:
      across: inner > 1
      width: 4 if length % 4 == 0 and not across else 1
      loads: length // width
      threads: 256 if device.max_workgroup_threads >= 256 else 128
      most_lanes: threads // min(inner, 16) if across else device.max_workgroup_threads if y.size < 128 else threads
      lanes: 2 ** log2(max(1, min(most_lanes, loads // 4, 1024)))
    specialize: [across, width, lanes]
    workgroup: max(lanes, threads)
    grid: ceil_div(y.size, workgroup.x // lanes)
