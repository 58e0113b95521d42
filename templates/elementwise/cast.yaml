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
formula: |-
  {% if x.kind == "float" and y.kind == "integer" %}
  // Drivers differ on NaN and past the limits, and may stop at the last f32 below the upper one.
  let whole = {{ y.type }}(max(x, {{ y.min }}.0));
  return select(select(whole, {{ y.max }}, x >= {{ y.max + 1 }}.0), 0, is_nan(x));
  {% elif x.kind == "float" and y.kind == "bool" %}
  return (bitcast<u32>(x) << 1u) != 0u;
  {% else %}
  return {{ y.type }}(x);
  {% endif %}
reference: reference.py:cast
check: {ranges: {x: [-300, 300]}}

kernels:
  stream:
    template: unary.wgsl.j2
    strided: [x, y]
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
