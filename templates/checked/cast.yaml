op: checked_cast
doc: |
  Converts floats to i32 as `cast` does, but a finite value that does not fit is an error.
  An infinity or NaN has no integer of any width, so it saturates or becomes 0, as in `cast`.
inputs:
  x: ...
outputs:
  y: {shape: ..., dtype: i32}
faults:
  overflow: a result does not fit in i32, the widest integer that the device holds
reference: reference.py:cast
check: {ranges: {x: [-20, 20]}}

kernels:
  stream:
    template: cast.wgsl.j2
    axes:
      dtype: [f32, f16]
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, 2 * workgroup.x)
