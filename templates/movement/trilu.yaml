op: trilu
doc: The upper or lower triangle of each matrix, with zeros elsewhere.
inputs:
  x: ..., H, W
outputs:
  y: ..., H, W
attrs:
  k: {type: i32, default: 0, doc: "The diagonal that bounds it: 0 is the main one, and 1 the next above."}
  upper: {type: bool, default: true, doc: "Keep the diagonal and what is above it, else what is below."}
reference: reference.py:trilu
check:
  cases:
    - {x: [2, 5, 7], k: 2}
    - {x: [6, 4], k: -1, upper: false}

kernels:
  direct:
    template: trilu.wgsl.j2
    axes:
      dtype: [f32, f16, all_widths]
