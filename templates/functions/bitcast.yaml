op: bitcast
doc: The same 32 bits as another dtype.
inputs:
  x: ...
outputs:
  y: {shape: ..., dtype: to}
attrs:
  to: {type: enum, values: [f32, i32], doc: "The dtype of the result, which is not that of x."}
reference: reference.py:bitcast
check:
  ranges: {x: [-1000, 1000]}
  prepare: {x: ordinary}

kernels:
  stream:
    template: bitcast.wgsl.j2
    axes:
      dtype: [f32, i32]
      to: [f32, i32]
    exclude: dtype == to
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, workgroup.x * 2)
