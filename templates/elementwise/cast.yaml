op: cast
doc: |
  Converts to another dtype.
  A float becomes an integer by rounding toward zero and saturating, and NaN becomes 0. An integer
  wraps around into another. A narrower float is rounded to nearest even. All but 0 is true.
inputs:
  x: ...
outputs:
  y: {shape: ..., dtype: to}
attrs:
  to: {type: enum, values: all_dtypes, doc: The dtype of the result.}
reference: reference.py:cast
check: {ranges: {x: [-300, 300]}}

kernels:
  stream:
    template: cast.wgsl.j2
    axes:
      dtype: all_dtypes
      layout: all_buffers
      to: all_dtypes
    exclude: >-
      layout != 'row_major'
      and (dtype == to or dtype not in ['f32', 'f16'] or to not in ['f32', 'f16'])
    params:
      items: min(8 // dtype.bytes, 4)
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, workgroup.x * items)
