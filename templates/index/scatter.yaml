family:
  scatter:
    doc: |
      A copy of x with `updates` put into slices along an axis, where `gather` would pick them.
      A negative index counts from the end, and one that is out of range is an error.
    reference: reference.py:scatter
    attrs:
      axis: {type: i32, default: 0, doc: The axis of x that `indices` index.}
    values:
      along: axis % x.rank
      length: x.shape[axis]
      inner: prod(x.shape[along + 1:])
      even: inner % 4 == 0
      single: inner == 1
      slots: length
    assert:
      - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
      - that: updates.shape == x.shape[:along] + indices.shape + x.shape[along + 1:]
        else: "`updates` must have the shape of `x`, with that of `indices` in place of the axis"
    check:
      cases:
        - {x: [70, 12], indices: [2, 25], updates: [2, 25, 12]}
        - {x: [3, 6, 35], indices: [4], updates: [3, 4, 35], axis: 1}
        - {x: [70, 12], indices: [90], updates: [90, 12], reduction: add}
        - {x: [2, 90], indices: [70], updates: [2, 70], axis: -1, reduction: max}
        - {x: [3, 6, 35], indices: [4], updates: [3, 4, 35], axis: 1, reduction: mul}
  scatter_elements:
    doc: |
      A copy of x with each of `updates` put where `gather_elements` would pick it.
      A negative index counts from the end, and one that is out of range is an error.
    include: elements.yaml:elements
    reference: reference.py:scatter_elements
    values:
      slots: x.size
    assert:
      - {that: updates.shape == indices.shape, else: "`updates` must have the shape of `indices`"}
    check:
      cases:
        - {x: [7, 12], indices: [30, 12], updates: [30, 12]}
        - {x: [3, 6, 50], indices: [2, 4, 31], updates: [2, 4, 31], axis: -1}
        - {x: [7, 12], indices: [30, 12], updates: [30, 12], reduction: add}
        - {x: [3, 6, 50], indices: [2, 4, 31], updates: [2, 4, 31], axis: -1, reduction: min}

inputs:
  x: ...
  indices: {shape: ..., dtype: i32, independent: true}
  updates: {shape: ..., independent: true}
outputs:
  y: ...
attrs:
  reduction:
    type: enum
    values: [none, add, mul, max, min]
    default: none
    doc: How an update joins the element, for f32, f16 and i32. With `none`, the last one replaces it.
  checked: {type: bool, default: false, doc: A sum or product of i32 that overflows on the way is an error.}
faults:
  index: an index is out of range for the axis that it picks from
check:
  ranges:
    indices: [-length, length - 1]
    updates: [-1 if reduction == 'mul' else -9, 1 if reduction == 'mul' else 9]

kernels:
  replace:
    doc: Each index claims its place, and a second step fills y from the winners.
    axes:
      dtype: all_widths
    when: reduction == 'none'
    scratch:
      winners: {shape: slots, dtype: i32}
    atomic: {winners: -1}
    specialize: [even, single]
    steps:
      claim: {template: claim.wgsl.j2, workgroup: 128, grid: "ceil_div(indices.size, 128)"}
      replace: {template: replace.wgsl.j2, workgroup: 128, grid: "ceil_div(y.vectors, 2 * 128)"}

  accumulate:
    template: accumulate.wgsl.j2
    axes:
      dtype: [f32, f16, i32]
    when: reduction != 'none'
    atomic: {y: x}
    faults:
      overflow: a result does not fit in i32, the widest integer that the device holds
    specialize: [even, single, reduction]
    workgroup: 128
    grid: ceil_div(updates.size, 128)
