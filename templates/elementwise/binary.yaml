include: kernels.yaml:binary
kernels:
  stream:
    axes: {dtype: all_numbers}
family:
  add:
    doc: y = a + b.
    reference: reference.py:add
    formula: a + b
  sub:
    doc: y = a - b.
    reference: reference.py:sub
    formula: a - b
  mul:
    doc: y = a * b.
    reference: reference.py:mul
    formula: a * b
  div:
    doc: y = a / b. For integers it rounds toward zero, and gives 0 where b is 0.
    reference: reference.py:div
    check: {ranges: {a: [-20, 20], b: [0.5, 8]}}
    formula:
      float: rounded_div(a, b)
      f16: a / b
      integer: select(a / b, 0, b == 0)
  floor_div:
    doc: a / b rounded down, as Python's `//`. For integers it is 0 where b is 0.
    reference: reference.py:floor_div
    axes: {layout: [row_major]}
    check: {ranges: {a: [-20, 20], b: [-8, 8]}}
    formula:
      float: |-
        // Without the remainder the quotient is whole, so its rounding cannot cross an integer.
        let rest = remainder(a, b);
        let toward_zero = round((a - rest) / b);
        let down = select(toward_zero, toward_zero - 1.0, rest != 0.0 && (rest < 0.0) != (b < 0.0));
        return select(down, a / b, b == 0.0);
      integer: |-
        let toward_zero = a / b;
        let down = select(toward_zero, toward_zero - 1, toward_zero * b != a && (a < 0) != (b < 0));
        return select(down, 0, b == 0);
  pow:
    doc: a to the power of b. For integers, a negative power rounds toward zero.
    reference: reference.py:power
    check: {ranges: {a: [0.25, 4], b: [-3, 3]}}
    formula:
      float: |-
        if b == 2.0 {
          return a * a;
        }
        return safe_pow(a, b);
      integer: |-
        // By squaring, wrapping on overflow. A negative power is 1 / a^-b, rounded toward zero.
        var result = {{ y.type }}(b >= 0 || abs(a) == 1);
        var square = a;
        for (var bits = u32(b); bits != 0u; bits >>= 1u) {
          result *= select(1, square, (bits & 1u) != 0u);
          square *= square;
        }
        return result;
  mod:
    doc: The remainder with the sign of b, as Python's `%`. For integers it is 0 where b is 0.
    reference: reference.py:mod
    check: &remainders {ranges: {a: [-20, 20], b: [-8, 8]}}
    formula:
      float: |-
        let rest = remainder(a, b);
        return select(rest, rest + b, rest != 0.0 && (rest < 0.0) != (b < 0.0));
      integer: |-
        let rest = a - a / b * b;
        return select(select(rest, rest + b, rest != 0 && (rest < 0) != (b < 0)), 0, b == 0);
  fmod:
    doc: The remainder with the sign of a, as C's. For integers it is 0 where b is 0.
    reference: reference.py:fmod
    check: *remainders
    formula:
      float: remainder(a, b)
      integer: select(a - a / b * b, 0, b == 0)
  minimum:
    doc: The smaller of a and b, and NaN if either is.
    reference: reference.py:minimum
    formula: {float: "safe_min(a, b)", integer: "min(a, b)"}
  maximum:
    doc: The larger of a and b, and NaN if either is.
    reference: reference.py:maximum
    formula: {float: "safe_max(a, b)", integer: "max(a, b)"}
  equal:
    doc: True where a == b.
    reference: reference.py:equal
    outputs: &truth {y: {shape: ..., dtype: bool}}
    axes: &anything {dtype: all_dtypes, layout: [row_major]}
    formula: a == b
  not_equal:
    doc: True where a != b, as it is for NaN.
    reference: reference.py:not_equal
    outputs: *truth
    axes: *anything
    formula: "!(a == b)"
  less:
    doc: True where a < b.
    reference: reference.py:less
    outputs: *truth
    axes: &ordered {layout: [row_major]}
    formula: a < b
  less_equal:
    doc: True where a <= b.
    reference: reference.py:less_equal
    outputs: *truth
    axes: *ordered
    formula: a <= b
  greater:
    doc: True where a > b.
    reference: reference.py:greater
    outputs: *truth
    axes: *ordered
    formula: a > b
  greater_equal:
    doc: True where a >= b.
    reference: reference.py:greater_equal
    outputs: *truth
    axes: *ordered
    formula: a >= b
  logical_and:
    doc: True where both are.
    reference: reference.py:logical_and
    axes: &logical {dtype: [bool]}
    formula: a && b
  logical_or:
    doc: True where either is.
    reference: reference.py:logical_or
    axes: *logical
    formula: a || b
  bitwise_and:
    doc: The bits that are set in both.
    reference: reference.py:bitwise_and
    axes: &integers {dtype: all_integers, layout: [row_major]}
    formula: a & b
  bitwise_or:
    doc: The bits that are set in either.
    reference: reference.py:bitwise_or
    axes: *integers
    formula: a | b
  bitwise_xor:
    doc: The bits that are set in just one.
    reference: reference.py:bitwise_xor
    axes: *integers
    formula: a ^ b
