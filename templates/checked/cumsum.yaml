op: checked_cumsum
doc: As `cumsum` for i32, but a running sum that does not fit is an error.
inputs:
  x: {shape: ..., dtype: i32}
outputs:
  y: {shape: ..., dtype: i32}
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
faults:
  overflow: a result does not fit in i32, the widest integer that the device holds
reference: reference.py:cumsum
check:
  cases:
    - {x: [2, 2500]}
    - {x: [5, 197], exclusive: true, reverse: true}
    - {x: [2, 37, 5], axis: 1, exclusive: true}

kernels:
  teams:
    template: cumsum.wgsl.j2
    params:
      lanes: 1 if length <= 16 else 16 if length <= 512 else 128
      share: ceil_div(length, lanes)
    workgroup: 128
    grid: ceil_div(lines, 128 // lanes)
