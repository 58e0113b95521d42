op: dequantize
doc: |
  The floats that a packed weight stands for; `quantized_matmul` describes the packing. To look up
  rows of a packed table, `gather` each of its parts and pass the results here.
inputs:
  weight: {shape: "..., words", dtype: i32, doc: "The codes, 32 / bits to a word."}
  scales: ..., groups
  zeros: {shape: "..., groups", optional: true, doc: "8 for 4 bits and 128 for 8, if left out."}
outputs:
  y: ..., K
attrs:
  bits: {type: u32, default: 4, doc: 4 or 8.}
values:
  K: words * 32 // bits
  work: prod(...) * K
  group_size: max(K // max(groups, 1), 8)
assert:
  - {that: "bits in [4, 8]", else: "`bits` must be 4 or 8"}
  - {that: K == groups * group_size and group_size % 8 == 0, else: a group must be a multiple of 8 long}
reference: reference.py:dequantize
check:
  ranges: {weight: [-2147483648, 2147483647], zeros: [0, 15]}
  cases:
    - {weight: [2, 5, 12], scales: [2, 5, 3], zeros: [2, 5, 3]}
    - {weight: [7, 6], scales: [7, 1], bits: 8}

kernels:
  direct:
    template: dequantize.wgsl.j2
    axes:
      dtype: [f32, f16]
