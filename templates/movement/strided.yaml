# Each of these reads x from `origin`, moving by `jumps[i]` for a step along axis i of y.
family:
  permute:
    doc: Reorders the axes, as NumPy's `transpose`.
    reference: reference.py:permute
    attrs:
      axes:
        type: i32
        max_length: 6
        default: []
        doc: For each axis of y, the axis of x that it is. The default reverses them.
    values:
      order: "[a % x.rank for a in axes] if len(axes) > 0 else range(x.rank - 1, -1, -1)"
      sizes: "[x.shape[a] for a in order]"
      jumps: "[strides(x.shape)[a] for a in order]"
      origin: 0
    assert:
      - {that: "all([-x.rank <= a < x.rank for a in axes])", else: an axis is out of range}
      - that: len(order) == x.rank and all([i in order for i in range(x.rank)])
        else: "`axes` must name each axis once"
    check:
      cases:
        - {x: [68, 132]}
        - {x: [3, 33, 35], axes: [0, 2, 1]}
        - {x: [501, 2, 9], axes: [2, 1, 0]}
        - {x: [2, 301, 37, 3], axes: [2, 0, 1, 3]}
        - {x: [2, 12, 3, 4], axes: [0, 2, 3, 1]}
        - {x: [2, 5, 3, 8], axes: [0, -2, 1, -1]}
        - {x: [2, 3, 4, 1, 5, 4], axes: [4, 0, 5, 3, 1, 2]}
    kernels:
      tiled: {include: tiled}
      strips: {include: strips}
  slice:
    doc: y = x[start:end:step] on each of some axes. Bounds count from the end and clamp, as in Python.
    reference: reference.py:sliced
    attrs:
      starts: {type: i32, max_length: 6, doc: The first index on each axis.}
      ends: {type: i32, max_length: 6, doc: The index to stop before on each axis.}
      axes: {type: i32, max_length: 6, default: [], doc: The axes to cut. The default is the first ones.}
      steps: {type: i32, max_length: 6, default: [], doc: "The step on each axis, 1 by default."}
    values:
      cut: "[a % x.rank for a in axes] if len(axes) > 0 else range(len(starts))"
      # For each axis of x, its place in the lists, or -1.
      item: "[max([-1] + [k for k in range(len(cut)) if cut[k] == i]) for i in range(x.rank)]"
      by: "[steps[k] if k >= 0 and len(steps) > 0 else 1 for k in item]"
      back: "[1 if step < 0 else 0 for step in by]"
      first: >-
        [0 if item[i] < 0
        else max(starts[item[i]] + x.shape[i], -back[i]) if starts[item[i]] < 0
        else min(starts[item[i]], x.shape[i] - back[i]) for i in range(x.rank)]
      stop: >-
        [x.shape[i] if item[i] < 0
        else max(ends[item[i]] + x.shape[i], -back[i]) if ends[item[i]] < 0
        else min(ends[item[i]], x.shape[i] - back[i]) for i in range(x.rank)]
      sizes: "[max(0, ceil_div(stop[i] - first[i], by[i])) for i in range(x.rank)]"
      jumps: "[strides(x.shape)[i] * by[i] for i in range(x.rank)]"
      origin: sum([strides(x.shape)[i] * first[i] for i in range(x.rank)])
    assert:
      - that: all([-x.rank <= a < x.rank for a in axes]) and len(starts) <= x.rank
        else: an axis is out of range
      - that: len(starts) == len(ends) == len(cut) and len(steps) in [0, len(cut)]
        else: "`starts`, `ends`, `axes` and `steps` must have one length"
      - {that: "len([k for k in item if k >= 0]) == len(cut)", else: an axis is repeated}
      - {that: "all([step != 0 for step in steps])", else: a step cannot be 0}
    check:
      cases:
        - {x: [5, 16], starts: [1, 4], ends: [4, 12]}
        - {x: [4, 7, 9], starts: [-1, 1], ends: [-100, 100], axes: [-1, 1], steps: [-2, 3]}
        - {x: [3, 8], starts: [7], ends: [-9], axes: [1], steps: [-1]}
        - {x: [3, 8], starts: [2], ends: [1]}
  expand:
    doc: Broadcasts x against a shape, into a new tensor.
    reference: reference.py:expand
    attrs:
      shape: {type: u32, max_length: 6, doc: "Where it has a 1, x keeps its size."}
    values:
      rank: max(x.rank, len(shape))
      own: ([1, 1, 1, 1, 1, 1] + x.shape)[6 + x.rank - rank:]
      wanted: ([1, 1, 1, 1, 1, 1] + shape)[6 + len(shape) - rank:]
      sizes: "[wanted[i] if own[i] == 1 else own[i] for i in range(rank)]"
      jumps: "[0 if own[i] == 1 else strides(own)[i] for i in range(rank)]"
      origin: 0
    assert:
      - that: all([wanted[i] in [1, sizes[i]] for i in range(rank)])
        else: "`x` and `shape` do not broadcast"
    check:
      cases:
        - {x: [3, 1], shape: [2, 1, 8]}
        - {x: [2, 1, 4], shape: [5, 4]}
        - {x: [], shape: [3, 7]}
  as_strided:
    doc: |
      y[i, j, ...] = the element of x at `offset + i * steps[0] + j * steps[1] + ...`, in row-major
      order. A graph runs a chain of slices, permutes and expands as one of these.
    reference: reference.py:as_strided
    attrs:
      shape: {type: u32, max_length: 6, doc: The result's.}
      steps: {type: i32, max_length: 6, doc: "For each axis of y, how far a step goes in x."}
      offset: {type: u32, default: 0, doc: The place in x of the first element.}
    values:
      sizes: shape
      jumps: steps
      origin: offset
      reaches: "[(shape[i] - 1) * steps[i] for i in range(len(shape))]"
    assert:
      - {that: len(steps) == len(shape), else: "`shape` and `steps` must have one length"}
      - that: >-
          prod(shape) == 0 or offset + sum([min(n, 0) for n in reaches]) >= 0
          and offset + sum([max(n, 0) for n in reaches]) < x.size
        else: the result would reach outside `x`
    check:
      ranges: {steps: [-3, 9], offset: [0, 12]}
      cases:
        - {x: [80, 140], shape: [132, 68], steps: [1, 140], offset: 284}
        - {x: [3, 40, 37], shape: [2, 33, 35], steps: [1480, 1, 37], offset: 1}
        - {x: [6, 24], shape: [2, 3, 8], steps: [8, 48, 1], offset: 4}
        - {x: [9], shape: [2, 3, 4], steps: [0, -2, 1], offset: 5}
    kernels:
      tiled: {include: tiled}
      strips: {include: strips}
      strided: {include: strided, strided: [y]}  # so that it can fill a part of a concat

inputs:
  x: ...
outputs:
  y: ...sizes
moves: {input: x, offset: origin, strides: jumps}
values:
  # Neighbouring axes that move evenly merge into a run. `tails` has the last axis of each.
  y_strides: strides(sizes)
  live: "[i for i in range(len(sizes)) if sizes[i] != 1]"
  tails: >-
    [live[k] for k in range(len(live))
    if k + 1 == len(live) or jumps[live[k]] != jumps[live[k + 1]] * sizes[live[k + 1]]]
  depth: max(len(tails), 1)
  # For each run, how far one step along it goes in y and in x.
  spans: "[y_strides[i] for i in tails] if len(tails) > 0 else [1]"
  moves: {value: "[jumps[i] for i in tails] if len(tails) > 0 else [1]", type: i32}

parts:
  # Where the innermost axis changes, the op transposes each matrix of a batch.
  matrices:
    when: y.size > 1 and moves[last] > unit and moves[inner] == unit and min(moves) >= 0
    params:
      unit: 1  # the elements that stay together, each of which counts as a row
      # Units apart, run `last` is innermost in y and run `inner` is innermost in x.
      last: depth - 1 if unit == 1 else depth - 2
      inner: max([0] + [i for i in range(last + 1) if moves[i] == unit])
      extents: "[(y.size if i == 0 else spans[i - 1]) // spans[i] for i in range(depth)]"
      rows: extents[last] * unit
      columns: extents[inner]
      row_step: moves[last]
      column_step: spans[inner]
      others: "[i for i in range(last) if i != inner]"
      batch_rank: len(others)
      batch_shape: {value: "[extents[i] for i in others]", max_length: 4}
      batch_x: {value: "[moves[i] for i in others]", max_length: 4}
      batch_y: {value: "[spans[i] for i in others]", max_length: 4}
  tiled:
    doc: Transposes square tiles through workgroup memory.
    include: matrices
    template: transpose.wgsl.j2
    axes:
      dtype: [f32, f16]
      width: [4, 1]
    params:
      side: 64 if width == 4 else 32
      # With few rows `strided` finds its elements in the cache, and beats tiles that are partly empty.
      fill: rows * columns / (round_up(rows, side) * round_up(columns, side))
      sparse: rows < 128 and fill < (0.4 if width == 4 else 0.75)
    when: all([n % width == 0 for n in [rows, columns, origin, row_step] + batch_x])
    score: width if rows >= 16 and columns >= (16 if width == 4 and dtype == 'f32' else 8) and not sparse else -1
    workgroup: 256 if width == 4 else 128
    grid: ceil_div(columns, side), ceil_div(rows, side), y.size // (rows * columns)
  strips:
    doc: The same for elements that share words, with tiles that fit the columns.
    include: matrices
    template: transpose_strips.wgsl.j2
    axes:
      dtype: all_widths
    exclude: not dtype.packed
    params:
      unit: spans[-2] if depth > 2 and moves[-1] == 1 and 0 < spans[-2] * dtype.bytes < 8 else 1
      held: 2240
      wide: ceil_div(columns, ceil_div(columns, 32))
      tall: (held // wide - 3) // 4 * 4
    # Where rows are few, or only a few bytes apart, `strided` finds its elements in the cache.
    score: 0.5 if rows >= 256 and columns >= 3 and row_step * dtype.bytes >= 16 else -1
    specialize: [depth, unit]
    workgroup: 128
    grid: ceil_div(columns, wide), ceil_div(rows, tall), y.size // (rows * columns)
  strided:
    template: strided.wgsl.j2
    axes:
      dtype: [f32, f16, all_widths]
    params:
      even: (y.size if depth == 1 else spans[-2]) % 4 == 0
      aligned: even and moves[-1] == 1 and all([n % 4 == 0 for n in [origin] + moves[:-1]])
      items: min(8 // dtype.bytes, 4)
      # The variants for each width also serve the devices that have no more than 128 threads.
      threads: 256 if dtype in ['f32', 'f16'] else 128
    score: 0.75 if dtype == 'f16' else 0  # `strips` serves f16 too, but only where this cannot
    specialize: [depth, even, aligned]
    workgroup: threads
    grid: ceil_div(y.vectors, threads * items)

kernels:
  strided: {include: strided}
