# `body` is the WGSL for one pair of values. `single` replaces it for f32 and bf16, and `whole` for
# integers.
family:
  add:
    doc: y = a + b.
    reference: reference.py:add
    vars: {body: return a + b;}
  sub:
    doc: y = a - b.
    reference: reference.py:sub
    vars: {body: return a - b;}
  mul:
    doc: y = a * b.
    reference: reference.py:mul
    vars: {body: return a * b;}
  div:
    doc: y = a / b. For integers it rounds toward zero, and gives 0 where b is 0.
    reference: reference.py:div
    check: {ranges: {a: [-20, 20], b: [0.5, 8]}}
    vars:
      body: return a / b;
      single: return rounded_div(a, b);
      whole: return select(a / b, 0, b == 0);
  floor_div:
    doc: a / b rounded down, as Python's `//`. For integers it is 0 where b is 0.
    reference: reference.py:floor_div
    axes: {layout: [row_major]}
    check: {ranges: {a: [-20, 20], b: [-8, 8]}}
    vars:
      body: |-
        // Without the remainder the quotient is whole, so its rounding cannot cross an integer.
        let rest = remainder(a, b);
        let toward_zero = round((a - rest) / b);
        let down = select(toward_zero, toward_zero - 1.0, rest != 0.0 && (rest < 0.0) != (b < 0.0));
        return select(down, a / b, b == 0.0);
      whole: |-
        let toward_zero = a / b;
        let down = select(toward_zero, toward_zero - 1, toward_zero * b != a && (a < 0) != (b < 0));
        return select(down, 0, b == 0);
  pow:
    doc: a to the power of b. For integers, a negative power rounds toward zero.
    reference: reference.py:power
    check: {ranges: {a: [0.25, 4], b: [-3, 3]}}
    vars:
      body: |-
        if b == 2.0 {
          return a * a;
        }
        return safe_pow(a, b);
      whole: return whole_power(a, b);
  mod:
    doc: The remainder with the sign of b, as Python's `%`. For integers it is 0 where b is 0.
    reference: reference.py:mod
    check: &remainders {ranges: {a: [-20, 20], b: [-8, 8]}}
    vars:
      body: |-
        let rest = remainder(a, b);
        return select(rest, rest + b, rest != 0.0 && (rest < 0.0) != (b < 0.0));
      whole: |-
        let rest = a - a / b * b;
        return select(select(rest, rest + b, rest != 0 && (rest < 0) != (b < 0)), 0, b == 0);
  fmod:
    doc: The remainder with the sign of a, as C's. For integers it is 0 where b is 0.
    reference: reference.py:fmod
    check: *remainders
    vars: {body: "return remainder(a, b);", whole: "return select(a - a / b * b, 0, b == 0);"}
  minimum:
    doc: The smaller of a and b, and NaN if either is.
    reference: reference.py:minimum
    vars: {body: "return minimum(a, b);"}
  maximum:
    doc: The larger of a and b, and NaN if either is.
    reference: reference.py:maximum
    vars: {body: "return maximum(a, b);"}
  equal:
    doc: True where a == b.
    reference: reference.py:equal
    outputs: &truth {y: {shape: ..., dtype: bool}}
    axes: &anything {dtype: all_dtypes, layout: [row_major]}
    vars: {body: return a == b;}
  not_equal:
    doc: True where a != b, as it is for NaN.
    reference: reference.py:not_equal
    outputs: *truth
    axes: *anything
    vars: {body: return !(a == b);}
  less:
    doc: True where a < b.
    reference: reference.py:less
    outputs: *truth
    axes: &ordered {layout: [row_major]}
    vars: {body: return a < b;}
  less_equal:
    doc: True where a <= b.
    reference: reference.py:less_equal
    outputs: *truth
    axes: *ordered
    vars: {body: return a <= b;}
  greater:
    doc: True where a > b.
    reference: reference.py:greater
    outputs: *truth
    axes: *ordered
    vars: {body: return a > b;}
  greater_equal:
    doc: True where a >= b.
    reference: reference.py:greater_equal
    outputs: *truth
    axes: *ordered
    vars: {body: return a >= b;}
  logical_and:
    doc: True where both are.
    reference: reference.py:logical_and
    axes: &logical {dtype: [bool]}
    vars: {body: return a && b;}
  logical_or:
    doc: True where either is.
    reference: reference.py:logical_or
    axes: *logical
    vars: {body: return a || b;}
  bitwise_and:
    doc: The bits that are set in both.
    reference: reference.py:bitwise_and
    axes: &integers {dtype: all_integers, layout: [row_major]}
    vars: {body: return a & b;}
  bitwise_or:
    doc: The bits that are set in either.
    reference: reference.py:bitwise_or
    axes: *integers
    vars: {body: return a | b;}
  bitwise_xor:
    doc: The bits that are set in just one.
    reference: reference.py:bitwise_xor
    axes: *integers
    vars: {body: return a ^ b;}

inputs:
  a: {shape: ..., broadcast: true}
  b: {shape: ..., broadcast: true}
outputs:
  y: ...
check:
  cases:
    - {a: [2, 8, 3, 4], b: [8, 1, 1]}
    - {a: [4], b: [2, 5, 3, 4]}
    - {a: [], b: [3, 5, 7]}
    - {a: [2, 1, 3, 1, 5, 1], b: [3, 1, 5, 1, 7]}

kernels:
  stream:
    include: broadcast.yaml:pairs
    template: binary.wgsl.j2
    axes:
      dtype: all_numbers
      layout: all_layouts
    # The other dtypes are converted to row_major first.
    exclude: layout != 'row_major' and dtype not in ['f32', 'f16']
