op: scale
inputs: {x: "R, C"}
outputs: {y: "R, C"}
attrs: {by: {type: f32, default: 2.0}}
reference: reference.py:scale
kernels:
  plain:
    template: plain.wgsl.j2
    score: 1
  tiled:
    template: tiled.wgsl.j2
    axes: {items: [1]}
    tune: {items: [2]}
    when: C % 2 == 0
    score: R / 100
    workgroup: 32
    grid: ceil_div(x.size, 32 * items)
---
op: flat
inputs: {x: "..."}
outputs: {y: x.size}
view: x
---
extends: leaky_relu
kernels:
  usual_slope:
    template: usual_slope.wgsl.j2
