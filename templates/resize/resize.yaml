op: resize
doc: Resamples the last two axes, as ONNX's Resize does. Give `size`, `scale` or both.
inputs:
  x: ..., H, W
outputs:
  y: ..., sizes[0], sizes[1]
attrs:
  size: {type: u32, length: 2, default: 0, doc: "The new height and width. 0 means floor(old * scale)."}
  scale:
    type: f32
    length: 2
    default: 0.0
    min: 0
    doc: The ratio that maps coordinates, down and across. 0 means size / old.
  mode: {type: enum, values: [nearest, linear, cubic], default: nearest, doc: The filter.}
  coordinates:
    type: enum
    values: [half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric, tf_half_pixel_for_nn, tf_crop_and_resize]
    default: half_pixel
    doc: How a place in y maps to one in x.
  rounding:
    type: enum
    values: [round_prefer_floor, round_prefer_ceil, floor, ceil]
    default: round_prefer_floor
    doc: How `nearest` picks its pixel.
  cubic_a: {type: f32, default: -0.75, doc: The cubic filter's coefficient.}
  exclude_outside: {type: bool, default: false, doc: Taps outside x weigh nothing; else they repeat its edge.}
  antialias: {type: bool, default: false, doc: Widen `linear` and `cubic` when shrinking.}
  roi:
    type: f32
    length: 4
    default: [0.0, 0.0, 1.0, 1.0]
    doc: For `tf_crop_and_resize`, the top, left, bottom and right, as fractions of x.
  fill: {type: f32, default: 0.0, doc: "For `tf_crop_and_resize`, the value outside x."}
values:
  old: "[H, W]"
  sizes: "[size[i] if size[i] > 0 else int(old[i] * scale[i]) for i in [0, 1]]"
assert:
  - {that: "all([size[i] > 0 or scale[i] > 0 for i in [0, 1]])", else: give `size` or `scale`}
  - {that: H * W > 0 or y.size == 0, else: an empty image cannot grow}
reference: reference.py:resize
check:
  cases:
    - {x: [2, 3, 5, 7], scale: 2}
    - {x: [1, 2, 4, 6], size: [6, 4], coordinates: asymmetric, rounding: floor}
    - {x: [1, 5, 4, 6], size: [7, 9], mode: linear, coordinates: align_corners}
    - {x: [1, 2, 9, 8], scale: [0.6, 1.5], mode: cubic, exclude_outside: true, coordinates: half_pixel_symmetric}
    - {x: [1, 2, 12, 9], size: [5, 1], mode: linear, antialias: true, coordinates: pytorch_half_pixel}
    - {x: [5, 6], size: 4, mode: linear, coordinates: tf_crop_and_resize, roi: [0.25, 0.5, 1.25, 1], fill: 3}
    - {x: [2, 3, 5, 7], size: [5, 7], mode: cubic}
    - {x: [1, 48000], size: [1, 44100], mode: linear}

kernels:
  same:
    doc: A copy, where every pixel maps to itself.
    template: same.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last]
    when:
      - all([sizes[i] == old[i] and scale[i] in [0.0, 1.0] for i in [0, 1]])
      - coordinates not in ['tf_half_pixel_for_nn', 'tf_crop_and_resize']
    score: 1
    workgroup: 128
    grid: ceil_div(y.vectors, 4 * 128)

  direct:
    template: resize.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, channels_last]
    params:
      ratio: "[scale[i] if scale[i] > 0 else sizes[i] / old[i] for i in [0, 1]]"
      crop: coordinates == 'tf_crop_and_resize'
      # Every way to map coordinates is a line: place in x = slope * place in y + offset.
      slope:
        length: 2
        value: >-
          [1 / ratio[i] if not crop and coordinates != 'align_corners'
          else 0.0 if sizes[i] == 1
          else (roi[2 + i] - roi[i] if crop else 1.0) * (old[i] - 1) / (sizes[i] - 1) for i in [0, 1]]
      offset:
        length: 2
        value: >-
          [(old[i] - 1) * ((roi[i] + roi[2 + i]) / 2 if sizes[i] == 1 else roi[i]) if crop
          else 0.0 if coordinates in ['align_corners', 'asymmetric']
          else 0.0 if coordinates == 'pytorch_half_pixel' and sizes[i] == 1
          else slope[i] / 2 if coordinates == 'tf_half_pixel_for_nn'
          else (old[i] - 1 - slope[i] * (sizes[i] - 1)) / 2 if coordinates == 'half_pixel_symmetric'
          else (slope[i] - 1) / 2 for i in [0, 1]]
      # The fractions of those two in 32 bits, and what that leaves of the slope's.
      fixed: {value: "[min(max(v, -1e9), 1e9) * 2**32 for v in slope + offset]", length: 4}
      stride: {value: "[int(v) % 2**32 for v in fixed[:2]]", length: 2}
      start: {value: "[int(v) % 2**32 for v in fixed[2:]]", length: 2}
      drift: {value: "[v - int(v) for v in fixed[:2]]", length: 2}
      # A `scale` or `roi` may be a rounded number, which matters where the result jumps.
      slack:
        length: 2
        value: >-
          [min(1.2e-7 * (2 + (old[i] if crop or (scale[i] > 0 and mode == 'nearest') else 0)), 0.1)
          for i in [0, 1]]
      shrink: {value: "[min(ratio[i], 1.0) if antialias else 1.0 for i in [0, 1]]", length: 2}
      dims: nchw(y.shape)
      planes: dims[1] if layout == 'channels_last' else dims[0] * dims[1]
      pixels: sizes[0] * sizes[1]
      # More planes share a pixel's weights where that leaves enough threads to fill the device.
      turns: >-
        1 if layout == 'channels_last' and planes < 128 or antialias
        else max(1, min(3, planes // 4, y.size // (8192 * device.multiprocessors)))
      slices: ceil_div(planes, 4 * turns)
      jobs: y.size // max(planes, 1) * slices
    strided: [y]
    specialize: [mode, crop, antialias, turns]
    workgroup: 128
    grid: ceil_div(jobs, 128)
