op: refit
doc: A tensor cropped, or padded with zeros, at the end of each axis. Elements keep their indices.
inputs:
  x: ...
outputs:
  y: ...shape
attrs:
  shape: {type: u32, max_length: 6, doc: "The result's, at the rank of `x`."}
assert:
  - {that: len(shape) == x.rank, else: "`shape` must have the rank of `x`"}
reference: reference.py:refit
check:
  cases:
    - {x: [2, 3, 5], shape: [3, 2, 9]}
    - {x: [0, 3], shape: [2, 3]}
    - {x: [7], shape: [3]}
    - {x: [2, 3, 4], shape: [2, 5, 4]}

kernels:
  copy:
    include: movement/padding.yaml:padding
    axes:
      dtype: [f32, f16, all_widths]
      layout: [row_major]
    params:
      pads:
        value: "[0 for size in shape] + [shape[i] - x.shape[i] for i in range(x.rank)]"
        max_length: 12
      fills: true
      kept: "[min(shape[i], x.shape[i]) for i in range(x.rank)]"
