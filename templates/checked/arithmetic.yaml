family:
  checked_add:
    doc: y = a + b for i32. A sum that does not fit is an error.
    reference: reference.py:add
  checked_sub:
    doc: y = a - b for i32. A difference that does not fit is an error.
    reference: reference.py:sub
  checked_mul:
    doc: y = a * b for i32. A product that does not fit is an error.
    reference: reference.py:mul
  checked_pow:
    doc: As `pow` for i32, but a power that does not fit is an error.
    reference: reference.py:power
    check: {ranges: {a: [-6, 6], b: [-3, 11]}}
  checked_div:
    doc: As `div` for i32, but a divisor of 0 and a quotient that does not fit are errors.
    reference: reference.py:div
    faults: &zero {zero: a divisor is 0}
    check: &divisors {ranges: {b: [1, 9]}}
  checked_mod:
    doc: As `mod` for i32, but a divisor of 0 is an error.
    reference: reference.py:mod
    faults: *zero
    check: *divisors
  checked_fmod:
    doc: As `fmod` for i32, but a divisor of 0 is an error.
    reference: reference.py:fmod
    faults: *zero
    check: *divisors

inputs:
  a: {shape: ..., dtype: i32, broadcast: true}
  b: {shape: ..., dtype: i32, broadcast: true}
outputs:
  y: {shape: ..., dtype: i32}
faults:
  overflow: a result does not fit in i32, the widest integer that the device holds
check:
  cases:
    - {a: [2, 8, 3, 4], b: [8, 1, 1]}
    - {a: [], b: [3, 5, 7]}

kernels:
  stream:
    include: elementwise/broadcast.yaml:pairs
    template: arithmetic.wgsl.j2
