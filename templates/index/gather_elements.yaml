op: gather_elements
doc: |
  Picks an element of x for each index, along an axis, as PyTorch's `gather`.
  A negative index counts from the end, and one that is out of range is an error.
include: elements.yaml:elements
inputs:
  x: {shape: ..., independent: true}
  indices: {shape: ..., dtype: i32}
outputs:
  y: ...
reference: reference.py:gather_elements
check:
  ranges: {indices: [-length, length - 1]}
  cases:
    - {x: [7, 12], indices: [30, 12]}
    - {x: [3, 6, 5], indices: [3, 4, 5], axis: 1}
    - {x: [3, 6, 5], indices: [2, 4, 301], axis: -1}

kernels:
  stream:
    template: gather_elements.wgsl.j2
    axes:
      dtype: all_widths
    specialize: [even, single, uneven_axes]
    workgroup: 128
    grid: ceil_div(y.vectors, 2 * 128)
