op: winograd_weights
doc: |
  A 3 x 3 convolution's weights as Winograd's F(2 x 2, 3 x 3) reads them: 16 terms for each filter,
  in blocks of output channels. Where three taps are not all finite, their second term is the middle tap.
inputs:
  x: O, I, 3, 3
outputs:
  y: blocks, channels, 16, block
attrs:
  block: {type: u32, default: 32, min: 1, doc: The output channels in a block. The last is padded with zeros.}
  multiple: {type: u32, default: 1, min: 1, doc: The input channels are padded with zeros to a multiple of this.}
values:
  blocks: ceil_div(O, block)
  channels: round_up(I, multiple)
reference: reference.py:winograd_weights

kernels:
  filters:
    template: winograd_weights.wgsl.j2
    workgroup: 64
    grid: ceil_div(blocks * channels * block, 64)
