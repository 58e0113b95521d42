family:
  oihw_to_ohwi:
    doc: A convolution's weights with the input channels last, as im2col reads them.
    inputs:
      x: O, I, KH, KW
    outputs:
      y: O, KH, KW, channels
    values:
      taps: KH * KW
    reference: reference.py:oihw_to_ohwi
  pack_filters:
    doc: The same for filters of any rank. [O, I, ...] becomes [O, taps, channels].
    inputs:
      x: ...
    outputs:
      y: O, taps, channels
    values:
      O: x.shape[0]
      I: x.shape[1]
      taps: prod(x.shape[2:])
    assert:
      - {that: x.rank >= 2, else: "`x` must have axes for the output and the input channels"}
    reference: reference.py:pack_filters
  pack_transposed_filters:
    doc: The weights of `conv_transpose2d`, group by group, with the input channels last.
    inputs:
      x: C, M, KH, KW
    outputs:
      y: groups, M, KH, KW, channels
    attrs:
      groups: {type: u32, default: 1, min: 1, doc: As the convolution has.}
    values:
      O: groups
      I: C // groups
      taps: M * KH * KW
    assert:
      - {that: C % groups == 0, else: the input channels must divide into the groups}
    reference: reference.py:pack_transposed_filters
attrs:
  multiple: {type: u32, default: 1, min: 1, doc: The channels are padded with zeros to a multiple of this.}
values:
  channels: round_up(I, multiple)

kernels:
  tiled:
    template: oihw_to_ohwi.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
    params:
      capacity: 1152
      # A workgroup takes every tap of as many channels as fit, or else a square.
      tile_taps: taps if taps <= 143 else 32
      # For the grid. It must match the shader's `tile()`.
      tile_channels: capacity // (tile_taps | 1) // 8 * 8
      # Dividing by constants is worth a pipeline for each size of filter, except in software.
      fixed_taps: 0 if device.kind == 'cpu' else tile_taps
    specialize: [fixed_taps]
    workgroup: 128
    grid: ceil_div(channels, tile_channels), ceil_div(taps, tile_taps), O

  quads:
    doc: The same with wide loads and stores, for enough channels.
    template: pack_quads.wgsl.j2
    axes:
      dtype: [f32, f16]
      layout: [row_major]
    when: x.size > 0 and channels % 4 == 0 and (I * taps if tile_taps == taps else taps) % 4 == 0
    params:
      capacity: 1120
      tile_taps: max(taps, 1) if taps <= capacity // 32 else 32
      tile_channels: capacity // (tile_taps | 1) // 32 * 32
    score: 1 if channels >= 16 and device.kind != 'cpu' else -1
    specialize: [tile_taps, tile_channels]
    workgroup: 128
    grid: ceil_div(channels, tile_channels), ceil_div(taps, tile_taps), O
