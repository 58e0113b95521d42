# Each op sees x as rows of `length` values, `inner` apart, and needs a center and a spread of each.
# `grain` is the stretch of a row, such as one channel, that no vector may straddle.
family:
  softmax:
    doc: y = exp(x) / sum(exp(x)) along an axis. A row that is all -inf gives NaN.
    reference: reference.py:softmax
    attrs: &softmax_attrs
      axis: {type: i32, default: -1, doc: The axis to sum over.}
    values: &softmax_values
      length: x.shape[axis]
      inner: prod(x.shape[axis % x.rank + 1:])
      grain: length if inner == 1 else 1
      has_scale: false
      has_bias: false
    assert: &softmax_rules
      - &axis_in_range {that: -x.rank <= axis < x.rank, else: the axis is out of range}
    check: &softmax_check
      cases:
        - {x: [5, 260]}
        - {x: [3, 197]}
        - {x: [2, 37, 5], axis: 1}
        - {x: [2, 9000]}
        - {x: [300, 19], axis: 0}
        - {x: [5, 8203]}
    kernels: &softmax_kernels
      ragged: {include: ragged}
      single:
        doc: Along an axis of size 1, the op is elementwise.
        template: single.wgsl.j2
        axes:
          dtype: [f32, f16]
        when: length == 1
        score: 20
        workgroup: 128
        grid: ceil_div(y.vectors, 512)
  log_softmax:
    doc: y = x - log(sum(exp(x))) along an axis.
    reference: reference.py:log_softmax
    attrs: *softmax_attrs
    values: *softmax_values
    assert: *softmax_rules
    check: *softmax_check
    kernels: *softmax_kernels
  layer_norm:
    doc: y = (x - mean) / sqrt(variance + epsilon) * scale + bias, over the last axes.
    include: common/activations.yaml:short_program
    reference: reference.py:layer_norm
    inputs: &layer_inputs
      scale: &per_place {shape: ..., optional: true, independent: true, doc: "x.shape[axis:]."}
      bias: *per_place
    attrs: &layer_attrs
      axis: {type: i32, default: -1, doc: The first of the axes to normalise over.}
      epsilon: &epsilon {type: f32, default: 1.0e-5, min: 0, doc: Keeps the divisor from 0.}
    values: &layer_values
      length: prod(x.shape[axis:])
      inner: 1
      grain: length
      sizes: "[n for n in x.shape[axis:] if n != 1]"
    assert: &layer_rules
      - *axis_in_range
      - that: not has_scale or [n for n in scale.shape if n != 1] == sizes
        else: "`scale` must have the shape x.shape[axis:]"
      - that: not has_bias or [n for n in bias.shape if n != 1] == sizes
        else: "`bias` must have the shape x.shape[axis:]"
    check: &layer_check
      cases:
        - {x: [5, 260], scale: [260], bias: [260]}
        - {x: [3, 197], scale: [197]}
        - {x: [2, 3, 4], bias: [3, 4], axis: 1}
        - {x: [2, 9000], scale: [9000], bias: [9000]}
  rms_norm:
    doc: y = x / sqrt(mean(x * x) + epsilon) * scale + bias, over the last axes.
    include: common/activations.yaml:short_program
    reference: reference.py:rms_norm
    inputs: *layer_inputs
    attrs: *layer_attrs
    values: *layer_values
    assert: *layer_rules
    check: *layer_check
  group_norm:
    doc: A layer norm of each group of channels of each sample. x is [N, C, ...].
    include: common/activations.yaml:short_program
    reference: reference.py:group_norm
    inputs: &channel_inputs
      scale: &per_channel {shape: C, optional: true}
      bias: *per_channel
    attrs:
      groups: {type: u32, min: 1, doc: Channels are split into this many.}
      epsilon: *epsilon
    values:
      C: x.shape[1]
      stretch: C // groups
      length: stretch * grain
      inner: 1
      grain: prod(x.shape[2:])
    assert:
      - &has_channels {that: x.rank >= 2, else: "`x` must have rank 2 or more, as [N, C, ...]"}
      - {that: C % groups == 0, else: the channels must divide into the groups}
    check:
      cases:
        - {x: [2, 6, 4, 5], scale: [6], bias: [6], groups: 3}
        - {x: [3, 4, 7], scale: [4], groups: 2}
        - {x: [1, 4, 60, 70], scale: [4], bias: [4], groups: 2}
        - {x: [2, 24, 9, 7], scale: [24], bias: [24], groups: 3}
        - {x: [2, 64, 5, 3], bias: [64], groups: 2}
    kernels:
      pixels: {include: [pixels, registers]}
      pixels_split: {include: [pixels, split]}
  instance_norm:
    doc: A layer norm of each channel of each sample. x is [N, C, ...].
    include: common/activations.yaml:short_program
    reference: reference.py:instance_norm
    inputs: *channel_inputs
    attrs: {epsilon: *epsilon}
    values:
      C: x.shape[1]
      stretch: 1
      length: prod(x.shape[2:])
      inner: 1
      grain: length
    assert: [*has_channels]
    check:
      cases:
        - {x: [2, 3, 4, 5], scale: [3], bias: [3]}
        - {x: [3, 2, 7], bias: [2]}
        - {x: [1, 2, 90, 100], scale: [2], bias: [2]}
    kernels:
      pixels: {include: [pixels, registers], axes: {width: [1]}}
      pixels_split: {include: [pixels, split], axes: {width: [1]}}

inputs:
  x: ...
outputs:
  y: ...
values:
  rows: x.size // max(length, 1)
  # A row is loaded four values at a time.
  quads: ceil_div(length, 4)
  threads: 256 if device.max_workgroup_threads >= 256 else 128

each_kernel:
  strided: [x, y]

parts:
  registers:
    doc: A team of threads holds a row in registers, so that it is read once.
    template: registers.wgsl.j2
    axes:
      dtype: [f32, f16]
      width: [4, 1]
    params:
      # Quads for each thread. Small inputs are spread thin, for low latency.
      wanted: min(most_wanted, x.size // 65536 + 1)
      # Scales take registers too, but a team of over 256 threads is slow to sum.
      most_wanted: 4 if has_scale and width == 4 and quads <= 1024 else 8
      # Enough neighbours to fill a cache line.
      fewest: 1 if across or length < 4 else min(length // width, 32 // width)
      most_lanes: min(device.max_workgroup_threads, 1024)
      lanes: 2 ** log2(min(most_lanes, max(1, fewest, (2 * quads - 1) // wanted)))
      items: ceil_div(quads, lanes)
      most_items: 16
      across: beside > 1
    when: piece % width == 0 and items <= most_items
    score: width
    specialize: [lanes, items, across, has_scale, has_bias]
    workgroup: max(lanes, threads if across else 128)
    grid: ceil_div(rows, workgroup.x // lanes)

  split:
    doc: Several workgroups share each row, where rows are few or too long for registers.
    axes:
      dtype: [f32, f16]
      width: [4, 1]
    params:
      ragged: false
      across: beside > 1
      # Where rows are strided, up to 16 teams stand side by side so that their loads coalesce.
      lanes: threads // 2 ** log2(2 * max(1, min(beside, 16)) - 1)
      groups_of_rows: ceil_div(rows, threads // lanes)
      parts: >-
        max(1, min(2 * threads, merged * lanes, ceil_div(quads, 4 * lanes),
        ceil_div(8 * device.multiprocessors, max(groups_of_rows, 1))))
      # Registers would hold too few rows to fill the device or to coalesce, or would spill.
      wanted: >-
        length > 16384 and rows <= 32 or across and length > 1024 and x.size > 2 ** 19
        or length > 32768 and grain % 4 != 0 and not has_scale
    when: piece % width == 0
    score: 10 + width if wanted else width - 10
    scratch:
      summaries: rows, parts, 4
    steps:
      summarise:
        template: summarise.wgsl.j2
        specialize: [lanes, across]
        workgroup: threads
        grid: parts, groups_of_rows
      apply:
        template: apply.wgsl.j2
        specialize: [lanes, across, has_scale, has_bias]
        workgroup: threads
        grid: parts, groups_of_rows

  ragged:
    doc: "`split` by whole vectors, for long rows that are not a multiple of four."
    include: [rows, split]
    axes:
      width: [4]
    params: {ragged: true, piece: 0}
    when: inner == 1 and length >= 32 * threads
    score: 12 if wanted else -8
    steps:
      summarise: {}
      apply:
        template: ragged.wgsl.j2
        grid: ceil_div(y.vectors, 8 * threads)

  rows:
    params:
      beside: inner  # the rows that lie side by side
      piece: grain  # the values of a row that do
      merged: 4  # the most summaries for a thread to merge

  # In `channels_last`, a row is a `stretch` of channels from each pixel of an image.
  pixels:
    axes:
      dtype: [f32, f16]
      layout: [channels_last]
    when: x.rank == 4
    params:
      beside: min(C // max(stretch, 1), ceil_div(64, max(stretch, 1) * dtype.bytes))  # to fill 64 bytes
      piece: stretch
      merged: 8
    specialize: stretch

kernels:
  registers: {include: [rows, registers]}
  split: {include: [rows, split]}
