family:
  checked_neg:
    doc: y = -x for i32. The least i32, whose negation does not fit, is an error.
    reference: reference.py:neg
  checked_abs:
    doc: y = |x| for i32. The least i32, whose magnitude does not fit, is an error.
    reference: reference.py:absolute

inputs:
  x: {shape: ..., dtype: i32}
outputs:
  y: {shape: ..., dtype: i32}
faults:
  overflow: a result does not fit in i32, the widest integer that the device holds

kernels:
  stream:
    template: signs.wgsl.j2
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, 2 * workgroup.x)
