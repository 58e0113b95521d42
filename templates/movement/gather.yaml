family:
  gather:
    doc: |
      Picks slices of x along an axis, as NumPy's `take`.
      A negative index counts from the end, and one that is out of range gives zeros.
  checked_gather:
    doc: As `gather`, but an index that is out of range is an error.
    faults:
      index: an index is out of range for the axis that it picks from
    check: {ranges: {indices: [-length, length - 1]}}

inputs:
  x: ...
  indices: {shape: ..., dtype: i32, layout: row_major, independent: true}
outputs:
  y: ...x.shape[:along] + indices.shape + x.shape[along + 1:]
attrs:
  axis: {type: i32, default: 0, doc: The axis of x that `indices` index.}
values:
  along: axis % x.rank
  length: x.shape[axis]
  inner: prod(x.shape[along + 1:])
assert:
  - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
reference: reference.py:gather
check:
  ranges: {indices: [-8, 8]}
  cases:
    - {x: [7, 12], indices: [2, 5]}
    - {x: [3, 6, 5], indices: [4], axis: 1}
    - {x: [2, 9], indices: [], axis: -1}
    - {x: [0, 4], indices: [3]}

kernels:
  stream:
    template: gather.wgsl.j2
    axes:
      dtype: [f32, f16, all_widths]
    params:
      aligned: inner % 4 == 0
      single: inner == 1
      leading: prod(x.shape[:along]) == 1
      # The variants for each width also serve the devices that have no more than 128 threads.
      threads: 256 if dtype in ['f32', 'f16'] else 128
    specialize: [aligned, single, leading]
    workgroup: threads
    grid: ceil_div(y.vectors, 2 * threads)
