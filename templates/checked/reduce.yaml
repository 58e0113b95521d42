family:
  checked_sum:
    doc: As `sum` for i32, but a total that does not fit is an error.
    reference: reference.py:total
  checked_prod:
    doc: As `prod` for i32, but a product that does not fit is an error.
    reference: reference.py:product
    check: {ranges: {x: [-2 if count < 31 else -1, 2 if count < 31 else 1]}}

inputs:
  x: {shape: ..., dtype: i32}
outputs:
  y:
    shape: ...[kept[i] for i in range(x.rank) if keepdims or i not in reduced]
    dtype: i32
attrs:
  axes: {type: i32, max_length: 6, default: [], doc: "The axes to reduce, or none for all."}
  keepdims: {type: bool, default: false, doc: "Keep each reduced axis, with size 1."}
values:
  reduced: "[i for i in range(x.rank) if len(axes) == 0 or i in axes or i - x.rank in axes]"
  kept: "[1 if i in reduced else x.shape[i] for i in range(x.rank)]"
  count: prod([x.shape[i] for i in reduced])
assert:
  - {that: "all([-x.rank <= a < x.rank for a in axes])", else: an axis is out of range}
  - {that: len(axes) == 0 or len(axes) == len(reduced), else: an axis is repeated}
faults:
  overflow: a result does not fit in i32, the widest integer that the device holds
check:
  cases:
    - {x: [5, 260], axes: [-1]}
    - {x: [70, 12], axes: [0], keepdims: true}
    - {x: [2, 3, 2, 3, 2, 4], axes: [0, 2, 4]}
    - {x: [2, 0], axes: [1]}

kernels:
  teams:
    template: reduce.wgsl.j2
    params:
      kept_runs: {value: "broadcast_runs(kept, x.shape)", length: 9}
      reduced_runs:
        value: broadcast_runs([x.shape[i] if i in reduced else 1 for i in range(x.rank)], x.shape)
        length: 9
      lanes: 1 if count <= 32 else 16 if count <= 512 else 128
    workgroup: 128
    grid: ceil_div(y.size, 128 // lanes)
