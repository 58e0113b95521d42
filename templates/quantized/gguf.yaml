# GGUF's block formats. A weight is the tensor's bytes as the file has them.
parts:
  q4_0:
    vars: {decoder: shaderloom/quantized/gguf/q4_0.wgsl.j2, fields: [d, qs]}
    values: {block_size: 32, field_bytes: "[2, 16]", scale_span: 32, has_offsets: false, half_scales: true, whole_codes: true, rows_at_once: 8}
    check: {prepare: {weight: valid_q4_0}}
  q5_0:
    vars: {decoder: shaderloom/quantized/gguf/q5_0.wgsl.j2, fields: [d, qh, qs]}
    values: {block_size: 32, field_bytes: "[2, 4, 16]", scale_span: 32, has_offsets: false, half_scales: true, whole_codes: true, rows_at_once: 8, decode_work: 0.4}
    check: {prepare: {weight: valid_q5_0}}
  q8_0:
    vars: {decoder: shaderloom/quantized/gguf/q8_0.wgsl.j2, fields: [d, qs]}
    values: {block_size: 32, field_bytes: "[2, 32]", scale_span: 32, has_offsets: false, half_scales: true, whole_codes: true, rows_at_once: 8}
    check: {prepare: {weight: valid_q8_0}}
  q4_k:
    vars: {decoder: shaderloom/quantized/gguf/q4_k.wgsl.j2, fields: [head, qs]}
    values: {block_size: 256, field_bytes: "[16, 128]", scale_span: 32, has_offsets: true, whole_codes: true, decode_work: 0.75}
    check: {prepare: {weight: valid_q4_k}}
  q5_k:
    vars: {decoder: shaderloom/quantized/gguf/q5_k.wgsl.j2, fields: [head, qh, qs]}
    values: {block_size: 256, field_bytes: "[16, 32, 128]", scale_span: 32, has_offsets: true, whole_codes: true, decode_work: 1}
    check: {prepare: {weight: valid_q5_k}}
  q6_k:
    vars: {decoder: shaderloom/quantized/gguf/q6_k.wgsl.j2, fields: [ql, qh, scales, d]}
    values: {block_size: 256, field_bytes: "[128, 64, 16, 2]", scale_span: 16, has_offsets: false, whole_codes: true, decode_work: 1}
    check: {prepare: {weight: valid_q6_k}}

family:
  matmul_q4_0:
    include: [q4_0, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q4_0
    check: {cases: [{a: [5, 768], weight: [19, 432], bias: [19]}]}
  matmul_q5_0:
    include: [q5_0, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q5_0
    check: {cases: [{a: [5, 768], weight: [19, 528], bias: [19]}]}
  matmul_q8_0:
    include: [q8_0, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q8_0
    check: {cases: [{a: [5, 768], weight: [19, 816], bias: [19]}]}
  matmul_q4_k:
    include: [q4_k, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q4_k
    check: {cases: [{a: [5, 768], weight: [19, 432], bias: [19]}]}
  matmul_q5_k:
    include: [q5_k, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q5_k
    check: {cases: [{a: [5, 768], weight: [19, 528], bias: [19]}]}
  matmul_q6_k:
    include: [q6_k, kernels.yaml:matmul]
    reference: gguf_reference.py:matmul_q6_k
    check: {cases: [{a: [5, 768], weight: [19, 630], bias: [19]}]}
  normed_matmul_q4_0:
    include: [q4_0, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q4_0(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q4_0
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 432], bias: [38], gated: true}]}
  normed_matmul_q5_0:
    include: [q5_0, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q5_0(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q5_0
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 528], bias: [38], gated: true}]}
  normed_matmul_q8_0:
    include: [q8_0, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q8_0(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q8_0
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 816], bias: [38], gated: true}]}
  normed_matmul_q4_k:
    include: [q4_k, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q4_k(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q4_k
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 432], bias: [38], gated: true}]}
  normed_matmul_q5_k:
    include: [q5_k, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q5_k(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q5_k
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 528], bias: [38], gated: true}]}
  normed_matmul_q6_k:
    include: [q6_k, kernels.yaml:normed_matmul]
    replaces: {product: "matmul_q6_k(normed, weight, bias)"}
    reference: gguf_reference.py:normed_matmul_q6_k
    check: {cases: [{a: [1, 768], norm_scale: [768], weight: [38, 630], bias: [38], gated: true}]}
  dequantize_q4_0:
    include: [q4_0, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q4_0
    check: {cases: [{weight: [7, 432], indices: [5]}]}
  dequantize_q5_0:
    include: [q5_0, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q5_0
    check: {cases: [{weight: [7, 528], indices: [5]}]}
  dequantize_q8_0:
    include: [q8_0, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q8_0
    check: {cases: [{weight: [7, 816], indices: [5]}]}
  dequantize_q4_k:
    include: [q4_k, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q4_k
    check: {cases: [{weight: [7, 432], indices: [5]}]}
  dequantize_q5_k:
    include: [q5_k, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q5_k
    check: {cases: [{weight: [7, 528], indices: [5]}]}
  dequantize_q6_k:
    include: [q6_k, kernels.yaml:dequantize]
    reference: gguf_reference.py:dequantize_q6_k
    check: {cases: [{weight: [7, 630], indices: [5]}]}
