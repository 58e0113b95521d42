op: require
doc: A copy of x. It is an error if any element of `condition` is false.
inputs:
  x: ...
  condition: {shape: ..., dtype: bool, independent: true}
outputs:
  y: ...
faults:
  unmet: an element of `condition` is false
reference: reference.py:require
check: {ranges: {condition: [1, 1]}}

kernels:
  direct:
    template: require.wgsl.j2
    axes:
      dtype: all_widths
    params:
      items: min(8 // dtype.bytes, 4)
    workgroup: 128
    grid: ceil_div(max(x.vectors, condition.vectors), 128 * items)
