op: where
doc: a where the condition holds, else b. All three broadcast.
inputs:
  condition: {shape: ..., dtype: bool, broadcast: true}
  a: {shape: ..., broadcast: true}
  b: {shape: ..., broadcast: true}
outputs:
  y: ...
formula: select(b, a, condition)
reference: reference.py:where
check:
  cases:
    - {condition: [2, 1, 3, 4], a: [2, 5, 3, 4], b: []}
    - {condition: [3, 1], a: [5], b: [2, 1, 1]}

kernels:
  stream:
    template: where.wgsl.j2
    axes:
      dtype: [f32, f16, all_widths]
    params:
      items: 2
      condition_runs: {value: "broadcast_runs(condition.shape, ...)", length: 9}
      condition_depth: 0 if condition_mode == 0 else len([i for i in [2, 5, 8] if condition_runs[i] > 0])
      condition_mode: >-
        0 if condition.size == y.size else 2 if condition.size == 1 or condition_runs[0] % 4 == 0
        else 1 if condition_runs[0] == 1 and condition_runs[1] % 4 == 0 else 3
      a_runs: {value: "broadcast_runs(a.shape, ...)", length: 9}
      a_depth: 0 if a_mode == 0 else len([i for i in [2, 5, 8] if a_runs[i] > 0])
      a_mode: >-
        0 if a.size == y.size else 2 if a.size == 1 or a_runs[0] % 4 == 0
        else 1 if a_runs[0] == 1 and a_runs[1] % 4 == 0 else 3
      b_runs: {value: "broadcast_runs(b.shape, ...)", length: 9}
      b_depth: 0 if b_mode == 0 else len([i for i in [2, 5, 8] if b_runs[i] > 0])
      b_mode: >-
        0 if b.size == y.size else 2 if b.size == 1 or b_runs[0] % 4 == 0
        else 1 if b_runs[0] == 1 and b_runs[1] % 4 == 0 else 3
    specialize: [condition_mode, a_mode, b_mode, condition_depth, a_depth, b_depth]
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, workgroup.x * items)
