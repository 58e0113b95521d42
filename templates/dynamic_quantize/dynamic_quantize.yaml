op: dynamic_quantize
doc: |
  Codes from 0 to 255 for x, as ONNX's DynamicQuantizeLinear gives them: x is about (y - zero) * scale.
  They span x's range, widened to take in 0. If all of x is 0, the scale is 1.
inputs:
  x: ...
outputs:
  y: {shape: ..., dtype: u8}
  scale: {shape: [], dtype: f32}
  zero: {shape: [], dtype: u8}
values:
  work: x.size
reference: reference.py:dynamic_quantize
check:
  cases:
    - {x: [3, 4099]}
    - {x: [0]}

kernels:
  two_passes:
    params:
      vectors: ceil_div(x.size, 4)
      most_parts: 1024
      parts: max(1, min(ceil_div(vectors, 1024), most_parts))
    scratch:
      ranges: parts, 2
    steps:
      measure:
        template: measure.wgsl.j2
        workgroup: 128
        grid: parts
      encode:
        template: encode.wgsl.j2
        workgroup: 128
        grid: max(1, ceil_div(vectors, 1024))
