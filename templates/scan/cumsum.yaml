op: cumsum
doc: The running sum along an axis, kept in f32 for floats.
inputs:
  x: ...
outputs:
  y: ...
attrs:
  axis: {type: i32, default: -1, doc: The axis to sum along.}
  exclusive: {type: bool, default: false, doc: Each sum stops short of its own element.}
  reverse: {type: bool, default: false, doc: Sum from the end.}
values:
  length: x.shape[axis]
  inner: prod(x.shape[axis % x.rank + 1:])
  lines: x.size // max(length, 1)
assert:
  - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
reference: reference.py:cumsum
check:
  cases:
    - {x: [2, 2500]}
    - {x: [5, 197], exclusive: true, reverse: true}
    - {x: [2, 37, 5], axis: 1, exclusive: true}

kernels:
  teams:
    template: cumsum.wgsl.j2
    axes:
      dtype: [f32, f16, i32]
    params:
      threads: 256 if device.max_workgroup_threads >= 256 else 128
      # Many strided lines fill the device, and coalesce, with one thread each.
      lanes: 1 if length <= 32 or inner > 1 and lines >= 4096 else 32 if length <= 512 else threads
    specialize: lanes
    workgroup: threads
    grid: ceil_div(lines, threads // lanes)
