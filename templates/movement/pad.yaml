op: pad
doc: Adds values before and after each axis. A negative amount crops, before any are added.
inputs:
  x: ...
outputs:
  y: ...[x.shape[i] + pads[i] + pads[x.rank + i] for i in range(x.rank)]
attrs:
  pads: {type: i32, max_length: 12, doc: "The amount before each axis, and then after each."}
  mode: {type: enum, values: [constant, reflect, edge, wrap], default: constant, doc: As in NumPy.}
  value: {type: f32, default: 0.0, doc: What `constant` adds.}
values:
  kept: "[max(0, x.shape[i] + min(pads[i], 0) + min(pads[x.rank + i], 0)) for i in range(x.rank)]"
assert:
  - {that: len(pads) == 2 * x.rank, else: "`pads` takes two values for each axis"}
  - {that: "all([size >= 0 for size in y.shape])", else: "`pads` crops more than there is"}
  - that: mode == 'constant' or all([kept[i] > 0 or y.shape[i] == 0 for i in range(x.rank)])
    else: only `constant` can extend an empty axis
reference: reference.py:pad
check:
  cases:
    - {x: [3, 5], pads: [1, 2, 0, 3], value: 2}
    - {x: [2, 3, 4], pads: [0, 7, -1, 0, 2, 5], mode: reflect}
    - {x: [3], pads: [-4, 2], value: -1}
    - {x: [4, 1], pads: [-1, 2, 3, 1], mode: edge}
    - {x: [3, 4], pads: [4, 1, 7, -2], mode: wrap}
    - {x: [3, 2, 4], pads: [2, 0, 0, 1, 0, 0], mode: reflect}
    - {x: [2, 8, 3, 5], pads: [0, 0, 1, 2, 0, 0, 2, -1], mode: reflect}
    - {x: [3, 12], pads: [1, -4, 0, 8], value: 1}

parts:
  modes:
    include: padding.yaml:padding
    params:
      fills: mode == 'constant'
      whole: {value: "int(max(-2147483648, min(value, 2147483647)))", type: i32}
      unsigned: int(max(-2147483648, min(value, 4294967295))) % 4294967296
    specialize: mode

kernels:
  direct:
    include: modes
    axes:
      dtype: all_dtypes
  pixels:
    include: modes
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
  short:
    doc: For rows of a few elements, whose places would take longer to work out than to copy.
    include: modes
    template: pad_short.wgsl.j2
    axes:
      dtype: all_dtypes
    when: 0 < extents[-1] <= 128
    params:
      # Here a row is as many of the innermost runs as have at most 128 elements.
      outer: len([r for r in range(depth) if prod(extents[r:]) > 128])
      width: max(prod(extents[outer:]), 1)
      fours: 128 // width
      held: 4 * 2 ** log2(2 * max(fours, 1) - 1)  # rounded up, since each value is a pipeline
    score: -1 if aligned else 1
    specialize: outer
    grid: ceil_div(y.vectors, 4 * fours * width)
