op: det
doc: The determinant of each matrix, by elimination with partial pivoting.
inputs:
  x: ..., N, N
outputs:
  y: ...
values:
  work: x.size * N
reference: reference.py:det
check:
  prepare: {x: well_conditioned}
  cases:
    - {x: [70, 3, 3]}
    - {x: [3, 21, 21]}

kernels:
  small:
    template: small.wgsl.j2
    when: 0 < N <= 4
    score: 1
    specialize: N

  teams:
    template: det.wgsl.j2
    params:
      across: false
      threads: 256 if device.max_workgroup_threads >= 256 else 128
      lanes: 2 ** log2(max(1, min(threads, N * N // 16)))
    scratch:
      rest: x.size
    specialize: [across, lanes]
    workgroup: threads
    grid: ceil_div(y.size, threads // lanes)
