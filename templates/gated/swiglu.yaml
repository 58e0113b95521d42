op: swiglu
doc: |
  y = silu(gate) * up * scale, where x holds gate and then up along its last axis, as one product
  gives them.
inputs:
  x: ..., both
outputs:
  y: ..., F
attrs:
  scale: {type: f32, default: 1.0, doc: "Applied before the result is rounded, so it can keep that within f16."}
values:
  F: both // 2
assert:
  - {that: both % 2 == 0, else: the last dimension must be even}
reference: reference.py:swiglu
check:
  cases:
    - {x: [3, 2, 74]}

kernels:
  direct:
    template: swiglu.wgsl.j2
    axes:
      dtype: [f32, f16]

  vectors:
    doc: Several vectors a thread, once there are enough to fill the device.
    template: vectors.wgsl.j2
    axes:
      dtype: [f32, f16]
    when: F % 4 == 0
    score: 1 if y.size >= 2048 * device.multiprocessors else -1
    params: {items: 4 if dtype == 'f16' else 2}
    workgroup: 128
    grid: ceil_div(y.size, 4 * items * 128)
