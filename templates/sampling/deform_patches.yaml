op: deform_patches
doc: |
  The patches of a deformable convolution, whose product with the filters is its result. Each tap is
  moved by its own offset, and is sampled bilinearly from x with zeros around it.
inputs:
  x: N, C, H, W
  offsets: {shape: "N, G, window[0] * window[1], 2, OH, OW", dtype: f32, doc: "Down and across, for each of G groups of channels."}
  mask: {shape: "N, G, window[0] * window[1], OH, OW", optional: true, doc: A factor for each sample.}
outputs:
  y: N, C * taps, OH * OW
attrs:
  window: {type: u32, length: 2, min: 1, doc: Height and width.}
  stride: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  padding: {type: u32, length: 2, default: 0, doc: Top and left.}
  dilation: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
values:
  taps: window[0] * window[1]
  planes: C // G
  pixels: OH * OW
  spots: N * G * taps * pixels
  work: 4 * y.size
assert:
  - {that: G > 0 and C % G == 0, else: the channels must divide into the groups of offsets}
  - {that: H * W > 0 or y.size == 0, else: an empty image cannot be sampled}
reference: reference.py:deform_patches
check:
  ranges: {window: [1, 3]}
  cases:
    - {x: [2, 6, 7, 9], offsets: [2, 2, 6, 2, 6, 7], mask: [2, 2, 6, 6, 7], window: [2, 3]}
    - {x: [1, 5, 9, 8], offsets: [1, 1, 9, 2, 4, 6], window: 3, stride: [2, 1], padding: 1, dilation: 2}

kernels:
  direct:
    include: planes.yaml:planes
    template: deform_patches.wgsl.j2
