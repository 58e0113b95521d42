op: ravel_indices
doc: |
  Turns coordinates into row-major indices, for `gather` or `scatter` on merged axes.
  A negative coordinate counts from the end, and one that is out of range is an error.
inputs:
  coordinates: {shape: "..., K", dtype: i32}
outputs:
  y: {shape: ..., dtype: i32}
attrs:
  sizes: {type: u32, max_length: 8, doc: The size of each of the K axes.}
  batch_dims:
    type: u32
    default: 0
    doc: This many leading axes of `coordinates` are also axes of the indexed tensor, before the K.
values:
  batches: prod(coordinates.lead[:batch_dims])
  batch_size: prod(coordinates.lead[batch_dims:])
assert:
  - {that: len(sizes) == K, else: "`sizes` must have an item for each coordinate"}
  - {that: batch_dims < coordinates.rank, else: "`batch_dims` is more than the leading axes"}
  - {that: batches * prod(sizes) < 2 ** 31, else: the indexed axes hold too many elements}
faults:
  index: an index is out of range for the axis that it picks from
reference: reference.py:ravel_indices
check:
  ranges:
    sizes: [1, 9]
    coordinates: ["-min(sizes + [9])", "min(sizes + [9]) - 1"]
  cases:
    - {coordinates: [300, 2], sizes: [5, 7]}
    - {coordinates: [3, 40, 3], sizes: [4, 3, 6], batch_dims: 1}

kernels:
  direct:
    template: ravel_indices.wgsl.j2
    axes:
      dtype: [i32]
    specialize: K
