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
      slab: indices.size * inner  # the updates for each place on the axes before
      tiles_fit: true
      uneven_axes: 0
    assert:
      - {that: -x.rank <= axis < x.rank, else: the axis is out of range}
      - that: updates.shape == x.shape[:along] + indices.shape + x.shape[along + 1:]
        else: "`updates` must have the shape of `x`, with that of `indices` in place of the axis"
    check:
      cases:
        - {x: [70, 12], indices: [2, 25], updates: [2, 25, 12]}
        - {x: [3, 6, 35], indices: [4], updates: [3, 4, 35], axis: 1}
        - {x: [70, 12], indices: [90], updates: [90, 12], reduction: add}
        - {x: [5, 700, 3], indices: [200], updates: [5, 200, 3], axis: 1}
        - {x: [3, 2999], indices: [1500], updates: [3, 1500], axis: 1, reduction: add}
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
      tiles_fit: even
    assert:
      - {that: updates.shape == indices.shape, else: "`updates` must have the shape of `indices`"}
    check:
      cases:
        - {x: [7, 12], indices: [30, 12], updates: [30, 12]}
        - {x: [3, 6, 50], indices: [2, 4, 31], updates: [2, 4, 31], axis: -1}
        - {x: [7, 12], indices: [30, 12], updates: [30, 12], reduction: add}
        - {x: [4, 2999], indices: [3, 1500], updates: [3, 1500], axis: 1}
        - {x: [5, 700, 3], indices: [5, 200, 3], updates: [5, 200, 3], axis: 1, reduction: add}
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

parts:
  tiles:
    doc: A workgroup owns a tile of y, and resolves the updates to it in its own memory.
    template: tiles.wgsl.j2
    when: tiles_fit and 0 < y.size and updates.size <= y.size and slab <= 2 * tile
    params:
      tile: 2048
      tiles: ceil_div(y.size, tile)
      atomics: updates.size if adds else indices.size  # that the other kernels would need
    # Every tile goes through a whole slab, so that must be short, or else spare many atomics.
    score: 2 if slab <= 512 or tiles * slab <= 2 ** 20 or 8 * atomics >= y.size else -1
    specialize: [even, single, uneven_axes]
    workgroup: 256 if device.max_workgroup_threads >= 256 else 128
    grid: tiles

  float_atomics:
    doc: Sums by the device's own atomic addition of floats.
    when: reduction == 'add'
    score: 1
    check: {deterministic: false}
  copying:
    template: copy.wgsl.j2
    workgroup: 128
    grid: ceil_div(y.vectors, 2 * 128)
  adding:
    template: add.glsl.j2
    specialize: [even, single, uneven_axes]
    workgroup: 128
    grid: ceil_div(updates.size, 128)

kernels:
  replace_tiles:
    include: tiles
    axes:
      dtype: all_widths
    when: reduction == 'none'
    params: {adds: false}

  add_tiles:
    include: tiles
    axes:
      dtype: [f32, f16]
    when: reduction == 'add'
    params: {adds: true}
    check: {deterministic: false}

  add:
    include: float_atomics
    axes:
      dtype: [f32]
    steps:
      copy: {include: copying, params: {source: "'x'", sink: "'y'"}}
      add: {include: adding, params: {sums: "'y'"}}

  add_widened:
    include: float_atomics
    axes:
      dtype: [f16]
    scratch:
      wide: y.size
    steps:
      widen: {include: copying, params: {source: "'x'", sink: "'wide'"}}
      add: {include: adding, params: {sums: "'wide'"}}
      round: {include: copying, params: {source: "'wide'", sink: "'y'"}}

  replace:
    doc: Each index claims its place, and a second step fills y from the winners.
    axes:
      dtype: all_widths
    when: reduction == 'none'
    scratch:
      winners: {shape: slots, dtype: i32}
    atomic: {winners: -1}
    specialize: [even, single, uneven_axes]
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
    specialize: [even, single, uneven_axes, reduction]
    workgroup: 128
    grid: ceil_div(updates.size, 128)
