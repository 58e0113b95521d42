family:
  max_pool2d:
    doc: The largest value in each window. Padding never wins, and NaN always does.
    reference: reference.py:max_pool2d
  avg_pool2d:
    doc: The mean of each window, summed in f32.
    reference: reference.py:avg_pool2d
    attrs:
      count_include_pad: {type: bool, default: false, doc: Padding counts as zeros in the mean.}
      divisor: {type: u32, default: 0, doc: "What each sum is divided by, or 0 for the number of its values."}

include: common/activations.yaml:short_program
inputs:
  x: N, C, H, W
outputs:
  y: N, C, OH, OW
attrs:
  window: {type: u32, length: 2, min: 1, doc: Height and width.}
  stride: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  padding: {type: u32, length: 4, default: 0, doc: "Top, left, bottom and right; or the first two."}
  dilation: {type: u32, length: 2, default: 1, min: 1, doc: Down and across.}
  ceil_mode:
    type: bool
    default: false
    doc: Keep a last window that overhangs the padding, unless it starts past the input.
values:
  # How far a window can slide, down and across.
  room: "[x.shape[2 + i] + padding[i] + padding[2 + i] - dilation[i] * (window[i] - 1) - 1 for i in [0, 1]]"
  moves: "[ceil_div(room[i], stride[i]) if ceil_mode else room[i] // stride[i] for i in [0, 1]]"
  OH: moves[0] + (0 if ceil_mode and moves[0] * stride[0] >= H + padding[0] else 1)
  OW: moves[1] + (0 if ceil_mode and moves[1] * stride[1] >= W + padding[1] else 1)
  work: N * C * OH * OW * min(window[0], H) * min(window[1], W)
assert:
  - {that: OH > 0 and OW > 0, else: the window is larger than the padded input}
check:
  cases:
    - {x: [2, 8, 9, 7], window: 3, stride: 2, padding: 1}
    - {x: [1, 5, 8, 11], window: [2, 3], stride: [3, 2], padding: [1, 0, 0, 1], ceil_mode: true}
    - {x: [1, 3, 7, 7], window: 2, dilation: [2, 3]}
    - {x: [1, 6, 19, 23], window: [17, 21], stride: 5, padding: [2, 3, 4, 1]}

parts:
  taps:
    params:
      # The most taps of a window that can lie in the input.
      rows: min(window[0], H)
      columns: min(window[1], W)
      dilated: max(dilation) > 1
      threads: min(128, device.max_workgroup_threads)
    specialize: [rows, columns, dilated]
    strided: [x, y]

kernels:
  direct:
    include: taps
    template: direct.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major, texture_width]
  teams:
    doc: For large windows that are few or far apart, where a thread each would not coalesce.
    include: taps
    template: teams.wgsl.j2
    axes:
      dtype: [f32, f16]
    params:
      across: false
      few: y.size < 256 * device.multiprocessors
      lanes: 2 ** log2(max(1, min(threads, rows * columns // (4 if few else 16))))
    score: 1 if lanes >= 8 and (few or stride[1] >= 8) else -1
    specialize: [lanes, across]
    workgroup: threads
    grid: ceil_div(y.size, threads // lanes)
  channels:
    include: taps
    template: channels.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [channels_last, texture_channels]
    params:
      aligned: C % 4 == 0
      across: true
      windows: N * OH * OW * ceil_div(C, 4)
      # As many as it takes to fill the device. Four teams stand side by side, so that loads coalesce.
      lanes: >-
        2 ** log2(max(1, min(threads // min(ceil_div(max(C, 1), 4), 4), rows * columns // 8,
        1024 * device.multiprocessors // max(windows, 1))))
    specialize: [aligned, lanes, across]
    workgroup: threads
    grid: ceil_div(windows, threads // lanes)
