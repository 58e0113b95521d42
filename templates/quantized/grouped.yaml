# Two formats whose codes, scales and zeros are separate tensors: ours, and ONNX Runtime's.
parts:
  grouped:
    vars: {decoder: shaderloom/quantized/grouped.wgsl.j2}
    values:
      scale_span: 32 if group_size % 32 == 0 else 16 if group_size % 16 == 0 else 8
      has_offsets: has_zeros
      half_scales: true  # they have the dtype of `a`, and only its f16 kernels ask
      whole_codes: true
      rows_at_once: 8
      aligned: bits >= 4 and words % 4 == 0
      format_constant: bits + 16 * aligned + 32 * has_zeros + 64 * packed_zeros + 128 * (group_size // 8)
    check:
      ranges: {scales: [-0.02, 0.02], zeros: [0, 15]}

  ours:
    include: grouped
    attrs:
      bits: {type: u32, default: 4, doc: 4 or 8.}
    values:
      group_size: max(K // max(groups, 1), 8)
      packed_zeros: false
    assert:
      - {that: "bits in [4, 8]", else: "`bits` must be 4 or 8"}
      - {that: words * 32 == K * bits, else: "`weight` must have K * bits / 32 words to a row"}
      - {that: K == groups * group_size and group_size % 8 == 0, else: a group must be a multiple of 8 long}
    check:
      ranges: {weight: [-2147483648, 2147483647]}

  nbits:
    include: grouped
    attrs:
      bits: {type: u32, default: 4, doc: "2, 4 or 8."}
    values:
      group_size: blob * 8 // bits
      words: groups * blob // 4
      zero_bytes: ceil_div(groups * bits, 8)
      packed_zeros: has_zero_points
    assert:
      - {that: "bits in [2, 4, 8]", else: "`bits` must be 2, 4 or 8"}
      - {that: group_size > 0 and blob % (2 * bits) == 0, else: a group must be a multiple of 16 long}
      - {that: not (has_zero_points and has_zeros), else: "give `zero_points` or `zeros`, not both"}
---
op: quantized_matmul
doc: |
  y = activation(a @ w.T + bias + residual), where w [N, K] is held as `sl.quantize` packs it. Sums
  are kept in f32.

  Each row of w is cut into equal groups, a multiple of 8 long, and w = (code - zero) * scale with
  the scale and zero of its group. Codes are unsigned, and fill each word from its lowest bits up.
include: [ours, kernels.yaml:any_matmul]
inputs:
  a: ..., K
  weight: {shape: "N, words", dtype: i32, doc: "The codes, 32 / bits to a word."}
  scales: N, groups
  zeros: {shape: "N, groups", optional: true, doc: "8 for 4 bits and 128 for 8, if left out."}
reference: reference.py:quantized_matmul
check:
  cases:
    - {a: [1, 4224], weight: [19, 528], scales: [19, 33], zeros: [19, 33], bias: [19]}
    - {a: [1, 1024], weight: [1029, 128], scales: [1029, 32], residual: [1, 1029]}
    - {a: [2, 80], weight: [9, 20], scales: [9, 5], residual: [2, 9], bits: 8, activation: silu}
    - {a: [2, 67, 72], weight: [131, 9], scales: [131, 3], residual: [2, 67, 131], bias: [131]}
    - {a: [33, 64], weight: [64, 16], scales: [64, 1], zeros: [64, 1], bits: 8}
    - {a: [3, 0], weight: [5, 0], scales: [5, 0], bias: [5]}
kernels:
  # This format has more tiles than the others, where they gain up to a quarter.
  mma:
    axes:
      tile:
        - {name: 128x256x64, m: 128, n: 256, k: 64, slices: 1, run: 16, quads: true}
        - {name: 128x128x64, m: 128, n: 128, k: 64, slices: 1, run: 16, quads: true}
        - {name: 80x128x128, m: 80, n: 128, k: 128, slices: 2, run: 16, quads: true}
        - {name: 40x128x256, m: 40, n: 128, k: 256, slices: 2, run: 32, quads: true}
        - {name: 16x32x512, m: 16, n: 32, k: 512, slices: 4, run: 32, quads: false}
        - {name: 8x32x1024, m: 8, n: 32, k: 1024, slices: 8, run: 32, quads: false}
  staged:
    doc: One thread for each result, for a device with too few bindings for the others.
    score: -1e30
    axes:
      dtype: [f32, f16]
    scratch:
      sums: M, N
    steps:
      product:
        template: staged.wgsl.j2
        params: {stage: "'product'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128)
      zeros:
        template: staged.wgsl.j2
        params: {stage: "'zeros'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128) if has_zeros else 0
      finish:
        template: staged.wgsl.j2
        params: {stage: "'finish'"}
        workgroup: 128
        grid: ceil_div(sums.size, 128)
---
op: normed_quantized_matmul
doc: "`normed_matmul` for a weight that is packed as `quantized_matmul` takes it."
include: [ours, kernels.yaml:any_normed_matmul]
inputs:
  a: ..., K
  norm_scale: K
  weight: {shape: "N, words", dtype: i32}
  scales: N, groups
  zeros: {shape: "N, groups", optional: true}
replaces:
  product: quantized_matmul(normed, weight, scales, zeros, bias, bits=bits)
reference: reference.py:normed_quantized_matmul
check:
  cases:
    - {a: [1, 4224], norm_scale: [4224], weight: [19, 528], scales: [19, 33], zeros: [19, 33], bias: [19]}
    - {a: [1, 1024], norm_scale: [1024], weight: [1030, 128], scales: [1030, 32], bias: [1030], gated: true}
    - {a: [80], norm_scale: [80], weight: [38, 20], scales: [38, 5], bits: 8, gated: true}
---
op: dequantize
doc: The floats that a packed weight stands for; `quantized_matmul` describes the packing.
include: [ours, kernels.yaml:any_dequantize]
inputs:
  weight: {shape: "..., words", dtype: i32, doc: "The codes, 32 / bits to a word."}
  scales: ..., groups
  zeros: {shape: "..., groups", optional: true, doc: "8 for 4 bits and 128 for 8, if left out."}
values:
  K: words * 32 // bits
reference: reference.py:dequantize
check:
  cases:
    - {weight: [2, 5, 12], scales: [2, 5, 3], zeros: [2, 5, 3]}
    - {weight: [7, 6], scales: [7, 1], indices: [2, 5], bits: 8}
---
op: matmul_nbits
doc: |
  y = activation(a @ w.T + bias + residual), where w [N, K] is held as ONNX Runtime's MatMulNBits
  holds it. Sums are kept in f32.

  Each row of w is cut into groups, of which the last may reach past K, and w = (code - zero) * scale.
  Codes are unsigned, and fill each byte from its lowest bits up. With neither `zero_points` nor
  `zeros`, the zero is 2 ** (bits - 1).
include: [nbits, kernels.yaml:any_matmul]
inputs:
  a: ..., K
  weight: {shape: "N, groups, blob", dtype: u8, doc: "The codes, in `blob` bytes for each group."}
  scales: N, groups
  zero_points: {shape: "N, zero_bytes", dtype: u8, optional: true, doc: "Zeros, packed as codes are."}
  zeros: {shape: "N, groups", optional: true, doc: Zeros as floats.}
vars: {ragged: true}
assert:
  - {that: "group_size == 0 or groups == ceil_div(K, group_size)", else: the groups of a row must just cover K}
reference: reference.py:matmul_nbits
check:
  cases:
    - {a: [1, 300], weight: [19, 10, 16], scales: [19, 10], zero_points: [19, 5], bias: [19]}
    - {a: [35, 43], weight: [9, 3, 8], scales: [9, 3], zero_points: [9, 2], residual: [35, 9]}
    - {a: [3, 136], weight: [70, 3, 64], scales: [70, 3], zeros: [70, 3], bits: 8}
    - {a: [5, 80], weight: [7, 5, 4], scales: [7, 5], zero_points: [7, 2], bits: 2}
---
op: normed_matmul_nbits
doc: "`normed_matmul` for a weight that is packed as `matmul_nbits` takes it."
include: [nbits, kernels.yaml:any_normed_matmul]
inputs:
  a: ..., K
  norm_scale: K
  weight: {shape: "N, groups, blob", dtype: u8}
  scales: N, groups
  zero_points: {shape: "N, zero_bytes", dtype: u8, optional: true}
  zeros: {shape: "N, groups", optional: true}
replaces:
  product: matmul_nbits(normed, weight, scales, zero_points, zeros, bias, bits=bits)
assert:
  - {that: "group_size == 0 or groups == ceil_div(K, group_size)", else: the groups of a row must just cover K}
reference: reference.py:normed_matmul_nbits
check:
  cases:
    - {a: [1, 296], norm_scale: [296], weight: [19, 10, 16], scales: [19, 10], zero_points: [19, 5], bias: [19]}
    - {a: [136], norm_scale: [136], weight: [70, 3, 64], scales: [70, 3], zeros: [70, 3], bits: 8, gated: true}
---
op: dequantize_nbits
doc: The floats that the weight of `matmul_nbits` stands for, with all of its last group.
include: [nbits, kernels.yaml:any_dequantize]
inputs:
  weight: {shape: "..., groups, blob", dtype: u8, doc: "The codes, in `blob` bytes for each group."}
  scales: ..., groups
  zero_points: {shape: "..., zero_bytes", dtype: u8, optional: true, doc: "Zeros, packed as codes are."}
  zeros: {shape: "..., groups", optional: true, doc: Zeros as floats.}
values:
  K: groups * group_size
reference: reference.py:dequantize_nbits
check:
  cases:
    - {weight: [9, 3, 8], scales: [9, 3], zero_points: [9, 2], indices: [4]}
    - {weight: [2, 3, 2, 32], scales: [2, 3, 2], zeros: [2, 3, 2], bits: 8}
    - {weight: [7, 5, 4], scales: [7, 5], zero_points: [7, 2], bits: 2}
