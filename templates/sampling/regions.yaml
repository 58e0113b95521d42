family:
  roi_align:
    doc: Divides each region into bins, and pools bilinear samples from each, as ONNX's RoiAlign does.
    reference: reference.py:roi_align
    attrs:
      samples: {type: u32, default: 0, doc: "The samples along each side of a bin, or 0 for about one to a pixel."}
      mode: {type: enum, values: [avg, max], default: avg, doc: "`max` takes the largest weighted pixel of any sample."}
      aligned: {type: bool, default: true, doc: "Pixels' centres lie at halves. Otherwise a region is at least a pixel wide."}
    kernels:
      direct: {include: planes.yaml:planes, template: roi_align.wgsl.j2, specialize: mode}
    check:
      ranges: {images: [0, N - 1], boxes: [-3, 14], scale: [0.25, 1.5], size: [1, 7], samples: [0, 3]}
      cases:
        - {x: [2, 5, 9, 12], boxes: [7, 4], images: [7], size: [3, 2], samples: 2, mode: max, aligned: false}
  roi_max_pool:
    doc: Rounds each region to whole pixels, divides it into bins, and takes the largest value of each, or 0.
    reference: reference.py:roi_max_pool
    kernels:
      direct: {include: planes.yaml:planes, template: roi_max_pool.wgsl.j2}

inputs:
  x: N, C, H, W
  boxes: {shape: "R, 4", dtype: f32, doc: "The left, top, right and bottom of each region."}
  images: {shape: R, dtype: i32, doc: The image that each region is in.}
outputs:
  y: R, C, size[0], size[1]
attrs:
  size: {type: u32, length: 2, min: 1, doc: The bins down and across.}
  scale: {type: f32, default: 1.0, doc: The pixels of x to a unit of `boxes`.}
values:
  bins: size[0] * size[1]
  planes: C
  spots: R * bins
  work: R * C * (16 * bins + H * W)
assert:
  - {that: N * H * W > 0 or y.size == 0, else: an empty image has no regions}
faults:
  index: a region's image is out of range
check:
  ranges:
    images: [0, N - 1]
    boxes: [-3, 14]
    scale: [0.25, 1.5]
    size: [1, 7]
  prepare: {boxes: off_the_grid}
  cases:
    - {x: [2, 5, 9, 12], boxes: [19, 4], images: [19], size: [3, 4], scale: 0.75}
