op: cast
doc: |
  Converts to another dtype.
  A float becomes an i32 by rounding toward zero and saturating, and NaN becomes 0. All but 0 is true.
inputs:
  x: ...
outputs:
  y: {shape: ..., dtype: to}
attrs:
  to: {type: enum, values: &dtypes [f32, f16, i32, bool], doc: The dtype of the result.}
reference: reference.py:cast
check: {ranges: {x: [-20, 20]}}

kernels:
  stream:
    template: cast.wgsl.j2
    axes:
      dtype: *dtypes
      layout: [row_major, channels_last]
      to: *dtypes
    exclude:
      - {layout: channels_last, dtype: [i32, bool]}
      - {layout: channels_last, to: [i32, bool]}
      - layout == 'channels_last' and dtype == to
    params:
      items: 4 if dtype == 'f16' else 2
    workgroup: 256
    grid: ceil_div(y.vectors, 256 * items)
