op: to_layout
doc: A copy of a tensor in another layout.
inputs:
  x: ...
outputs:
  y: {shape: ..., layout: to}
attrs:
  to:
    type: enum
    values: all_layouts
    doc: The layout of the result.
reference: reference.py:to_layout
check:
  cases:
    - {x: [2, 68, 6, 12]}
    - {x: [2, 33, 5, 7]}
    - {x: [2, 3, 5, 7]}

parts:
  # Between the two buffer layouts, each image is a matrix of channels and pixels to transpose.
  matrices:
    axes:
      dtype: [f32, f16]
      layout: all_buffers
      to: all_buffers
    exclude: layout == to
    params:
      dims: nchw(x.shape)
      rows: dims[1] if layout == 'row_major' else dims[2] * dims[3]
      columns: dims[2] * dims[3] if layout == 'row_major' else dims[1]

kernels:
  copy:
    template: to_layout.wgsl.j2
    axes:
      dtype: all_dtypes
      layout: all_layouts
      to: all_layouts
    # Floats that run along the channels convert directly. All else goes by way of row_major.
    exclude: >-
      layout != 'row_major' and to != 'row_major'
      and (dtype not in ['f32', 'f16'] or layout == to or layout.vector_axis != 1 or to.vector_axis != 1)
  narrow:
    doc: Between the buffer layouts, where channels or pixels are few.
    include: matrices
    template: narrow.wgsl.j2
    score: 0.5
    workgroup: 128
    grid: ceil_div(y.vectors, 2 * 128)
  tiled:
    doc: Between the buffer layouts, through workgroup memory.
    include: matrices
    template: movement/transpose.wgsl.j2
    axes:
      width: [4, 1]
    params:
      origin: 0
      row_step: columns
      column_step: rows
      batch_rank: 1
      batch_shape: {value: "[dims[0]]", max_length: 1}
      batch_x: {value: "[rows * columns]", max_length: 1}
      batch_y: {value: batch_x, max_length: 1}
      side: 64 if width == 4 else 32
    when: rows % width == 0 and columns % width == 0
    score: width if min(rows, columns) >= side // 4 else -1
    workgroup: 256 if width == 4 else 128
    grid: ceil_div(columns, side), ceil_div(rows, side), dims[0]
