op: to_layout
doc: A copy of a tensor in another layout.
inputs:
  x: ...
outputs:
  y: {shape: ..., layout: to}
attrs:
  to:
    type: enum
    values: [row_major, channels_last, texture_width, texture_channels]
    doc: The layout of the result.
reference: reference.py:to_layout

kernels:
  copy:
    template: to_layout.wgsl.j2
    axes:
      dtype: [f32, f16, i32, bool]
      layout: &layouts [row_major, channels_last, texture_width, texture_channels]
      to: *layouts
