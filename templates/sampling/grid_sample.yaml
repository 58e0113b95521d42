op: grid_sample
doc: Samples x at the places that a grid gives, in one to three dimensions, as PyTorch's `grid_sample` does.
inputs:
  x: {shape: ..., doc: "N and C, and then the spatial axes."}
  places:
    shape: ...
    dtype: f32
    independent: true
    doc: N, the output's spatial axes, and a coordinate from -1 to 1 for each axis of x, the last first.
outputs:
  y: ...x.shape[:2] + places.shape[1:-1]
attrs:
  mode: {type: enum, values: [linear, nearest, cubic], default: linear, doc: The filter.}
  padding: {type: enum, values: [zeros, border, reflection], default: zeros, doc: What lies outside x.}
  align_corners: {type: bool, default: false, doc: "-1 and 1 are the centres of the outer pixels, not their edges."}
values:
  dimensions: x.rank - 2
  planes: x.shape[1]
  volume: prod(x.shape[2:])
  pixels: prod(places.shape[1:-1])
  spots: x.shape[0] * pixels
  work: y.size * (4 if mode == 'cubic' else 2) ** dimensions
assert:
  - {that: 3 <= x.rank <= 5, else: "`x` must have from one to three spatial axes"}
  - that: places.rank == x.rank and places.shape[0] == x.shape[0] and places.shape[-1] == dimensions
    else: "`places` must have the rank and batch of `x`, and a coordinate for each spatial axis"
  - {that: volume > 0 or y.size == 0, else: an empty image cannot be sampled}
reference: reference.py:grid_sample
check:
  prepare: {places: coarse}
  cases:
    - {x: [2, 5, 9, 7], places: [2, 11, 13, 2]}
    - {x: [1, 3, 6, 8], places: [1, 9, 20, 2], mode: cubic, padding: reflection, align_corners: true}
    - {x: [2, 3, 4, 5, 6], places: [2, 3, 7, 5, 3], padding: border}
    - {x: [2, 9, 30], places: [2, 170, 1], mode: nearest, padding: reflection}

kernels:
  direct:
    include: planes.yaml:planes
    template: grid_sample.wgsl.j2
    specialize: [dimensions, mode, padding]
