op: shift
doc: |
  Shifts the bits of a by b places. A right shift keeps the sign.
  A count that is negative, or not less than the width, shifts every bit out.
inputs:
  a: {shape: ..., broadcast: true}
  b: {shape: ..., broadcast: true}
outputs:
  y: ...
attrs:
  left: {type: bool, default: true, doc: "Shift to the left, else to the right."}
reference: reference.py:shift
check:
  ranges: {b: [-2, 34]}
  cases:
    - {a: [2, 8, 3, 5], b: [8, 1, 1], left: false}

kernels:
  stream:
    include: elementwise/broadcast.yaml:pairs
    template: shift.wgsl.j2
    axes:
      dtype: all_integers
