op: outer
inputs: {a: M, b: N}
outputs: {y: "M, N"}
attrs:
  scale: {type: f32, default: 1.0}
reference: reference.py:outer
kernels:
  tiled:
    template: outer.wgsl.j2
    workgroup: [16, 16]
    grid: [ceil_div(N, 16), ceil_div(M, 16)]
