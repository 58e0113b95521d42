parts:
  # For ops in which each of `indices` replaces its own coordinate along one axis of x.
  elements:
    attrs:
      axis: {type: i32, default: 0, doc: The axis of x that `indices` index.}
    values:
      along: axis % x.rank
      length: x.shape[axis]
      inner: prod(x.shape[along + 1:])
      # The other axes are those of x, but perhaps for the first.
      even: all([i in [0, along] or indices.shape[i] == x.shape[i] for i in range(x.rank)])
      uneven_axes: 0 if even else x.rank
      slab: indices.shape[axis] * inner
      single: inner == 1
    assert:
      - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
      - {that: indices.rank == x.rank, else: "`indices` must have the rank of `x`"}
      - that: all([i == along or indices.shape[i] <= x.shape[i] for i in range(x.rank)])
        else: "`indices` is larger than `x` on another axis"
    faults:
      index: an index is out of range for the axis that it picks from
