op: nonzero
doc: The row-major index of each element that is not zero, in order and then padded with -1, and their count.
inputs:
  x: ...
outputs:
  indices: {shape: x.size, dtype: i32}
  count: {shape: [], dtype: i32}
reference: reference.py:nonzero
check:
  prepare: {x: sparse}
  cases:
    - {x: [3, 4099]}
    - {x: [0]}

kernels:
  split:
    doc: Workgroups count their shares, and each then writes from the sum of the counts before it.
    axes:
      dtype: [f32, f16, i32, bool]
    params:
      threads: 256 if device.max_workgroup_threads >= 256 else 128
      share: round_up(ceil_div(max(x.size, 1), 8 * device.multiprocessors), 32 * threads)
      parts: ceil_div(max(x.size, 1), share)
    scratch:
      totals: {shape: parts, dtype: u32}
      masks: {shape: parts * share // 32, dtype: u32}
    steps:
      totals: {template: nonzero.wgsl.j2, params: {writing: false}, workgroup: threads, grid: parts}
      write: {template: nonzero.wgsl.j2, params: {writing: true}, workgroup: threads, grid: parts}
