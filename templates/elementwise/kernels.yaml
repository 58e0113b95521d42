# The signature and the kernel of an op that has a `formula`.
parts:
  stream:
    axes:
      dtype: all_floats
      layout: all_layouts
    # The other dtypes are converted to row_major first.
    exclude: layout != 'row_major' and dtype not in ['f32', 'f16']

  unary:
    inputs:
      x: ...
    outputs:
      y: ...
    kernels:
      stream:
        include: stream
        template: unary.wgsl.j2
        strided: [x, y]
        params:
          # Vectors for each thread: 32 bytes of a buffer, and at most four.
          items: 1 if layout.texture else min(8 // dtype.bytes, 4)
        workgroup: min(256, device.max_workgroup_threads)
        grid: ceil_div(y.vectors, workgroup.x * items)

  binary:
    inputs:
      a: {shape: ..., broadcast: true}
      b: {shape: ..., broadcast: true}
    outputs:
      y: ...
    check:
      cases:
        - {a: [2, 8, 3, 4], b: [8, 1, 1]}
        - {a: [4], b: [2, 5, 3, 4]}
        - {a: [], b: [3, 5, 7]}
        - {a: [2, 1, 3, 1, 5, 1], b: [3, 1, 5, 1, 7]}
    kernels:
      stream:
        include: [stream, broadcast.yaml:pairs]
        template: binary.wgsl.j2
        strided: [a, b, y]
