op: votes
inputs:
  ballots: {shape: ..., dtype: bool, variadic: true}
values:
  N: ballots[0].size
outputs:
  y: {shape: N, dtype: i32}
assert:
  - {that: "all([each.size == N for each in ballots])", else: the ballots must be of one size}
reference: reference.py:votes
check:
  cases:
    - {ballots: [[70], [70], [70]]}
kernels:
  plain:
    for: ballot in ballots
    template: votes.wgsl.j2
    params: {first: index == 0}
    workgroup: 64
    grid: ceil_div(N, 64)
