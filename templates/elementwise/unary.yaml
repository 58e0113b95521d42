include: kernels.yaml:unary
family:
  abs:
    doc: The absolute value.
    reference: reference.py:absolute
    axes: &numbers {dtype: all_numbers}
    formula: abs(x)
  neg:
    doc: y = -x.
    reference: reference.py:neg
    axes: *numbers
    formula: {float: -x, integer: 0 - x}
  exp:
    doc: e to the power of x.
    reference: reference.py:exp
    formula: select(exp(x), x, is_nan(x))
  log:
    doc: The natural logarithm.
    reference: reference.py:log
    check: &positive {ranges: {x: [0.01, 100]}}
    formula: |-
      // The built-in is defined only for finite values above zero.
      let size = select(select(log(x), x, x > 0x1.fffffep127f), -infinity(), x == 0.0);
      return select(size, not_a_number(), x < 0.0 || is_nan(x));
  sqrt:
    doc: The square root.
    reference: reference.py:sqrt
    check: *positive
    formula: {float: rounded_sqrt(x), f16: sqrt(x)}
  rsqrt:
    doc: y = 1 / sqrt(x).
    reference: reference.py:rsqrt
    check: *positive
    formula: inverseSqrt(x)
  reciprocal:
    doc: y = 1 / x.
    reference: reference.py:reciprocal
    check: *positive
    formula: {float: "rounded_div(1.0, x)", f16: 1.0 / x}
  erf:
    doc: The error function.
    reference: reference.py:erf
    formula: |-
      // Near zero, the series keeps the relative error small.
      let s = x * x;
      return select(erf(x), x * (1.12837917 + s * (0.11283792 * s - 0.37612639)), s < 0.01);
  tanh:
    doc: The hyperbolic tangent.
    reference: reference.py:tanh
    formula:
      float: safe_tanh(x)
      f16: |-
        // Quicker than the built-in, and exact enough for f16.
        return select(1.0 - 2.0 / (exp(2.0 * min(x, 15.0)) + 1.0), x, abs(x) < 0.004 || is_nan(x));
  sin:
    doc: The sine of an angle in radians, however large.
    reference: reference.py:sin
    check: &wide {ranges: {x: [-20, 20]}}
    formula: sine(x, 0.0)
  cos:
    doc: The cosine of an angle in radians, however large.
    reference: reference.py:cos
    check: *wide
    formula: sine(x, 0.5)
  floor:
    doc: Rounds down.
    reference: reference.py:floor
    check: *wide
    formula: floor(x)
  ceil:
    doc: Rounds up.
    reference: reference.py:ceil
    check: *wide
    formula: ceil(x)
  round:
    doc: Rounds to the nearest whole number, and halves to the even one.
    reference: reference.py:rint
    check: *wide
    formula: round(x)
  sigmoid:
    doc: y = 1 / (1 + exp(-x)).
    reference: reference.py:sigmoid
    check: {prepare: {x: far_out}}
    formula: safe_sigmoid(x)
  relu:
    doc: y = maximum(x, 0).
    reference: reference.py:relu
    axes: *numbers
    formula:
      float: select(select(x, 0.0, x < 0.0), x, is_nan(x))
      integer: max(x, 0)
  leaky_relu:
    doc: x where it is positive, else alpha * x.
    reference: reference.py:leaky_relu
    attrs:
      alpha: {type: f32, default: 0.01, doc: The slope below zero.}
    formula: select(x, params.alpha * x, x < 0.0)
  gelu:
    doc: y = x * (1 + erf(x / sqrt(2))) / 2.
    reference: reference.py:gelu
    check: &knee {prepare: {x: past_knees}}
    attrs:
      approximate:
        type: enum
        values: [none, tanh]
        default: none
        doc: "`tanh` gives the form that GPT-2 uses."
    formula: |-
      if params.approximate == approximate_tanh {
        return x * safe_sigmoid(x * (1.59576912 + 0.07135482 * x * x));
      }
      return 0.5 * x * (1.0 + erf(x * 0.70710678));
  silu:
    doc: y = x * sigmoid(x).
    reference: reference.py:silu
    check: *knee
    formula: x * safe_sigmoid(x)
  hard_sigmoid:
    doc: y = clip(alpha * x + beta, 0, 1).
    reference: reference.py:hard_sigmoid
    check: *knee
    attrs:
      alpha: {type: f32, default: 0.2, doc: "The slope. PyTorch's is 1 / 6."}
      beta: {type: f32, default: 0.5, doc: The value at zero.}
    formula: select(saturate(params.alpha * x + params.beta), x, is_nan(x))
  hard_swish:
    doc: y = x * clip(x / 6 + 0.5, 0, 1).
    reference: reference.py:hard_swish
    check: *knee
    formula: x * saturate(x / 6.0 + 0.5)
  clip:
    doc: y = minimum(maximum(x, low), high). An integer stops at the limits of its dtype.
    reference: reference.py:clip
    check:
      ranges: {low: [-20, 20], high: [0, 20]}
      cases: [{x: [3, 5, 7], low: -0.5, high: 2}, {x: [9], low: 1, high: 0}]
    axes: *numbers
    attrs:
      low: {type: f32, default: -3.4e+38, doc: The lower bound. The default is none.}
      high: {type: f32, default: 3.4e+38, doc: The upper bound. The default is none.}
    assert: [{that: abs(low) >= 0 and abs(high) >= 0, else: a bound cannot be NaN}]
    values:
      signed_low: {value: "int(max(-2147483648, min(low, 2147483647)))", type: i32}
      signed_high: {value: "int(max(-2147483648, min(high, 2147483647)))", type: i32}
      unsigned_low: {value: "int(max(0, min(low, 4294967295)))", type: u32}
      unsigned_high: {value: "int(max(0, min(high, 4294967295)))", type: u32}
    formula:
      float: |-
        let raised = select(max(x, params.low), x, params.low <= -3.4e38);
        let lowered = select(min(raised, params.high), raised, params.high >= 3.4e38);
        return select(lowered, x, is_nan(x));
      integer: clamp(min(max(x, params.signed_low), params.signed_high), {{ x.min }}, {{ x.max }})
      u32: min(max(x, params.unsigned_low), params.unsigned_high)
  logical_not:
    doc: True where x is false.
    reference: reference.py:logical_not
    axes: {dtype: [bool]}
    formula: "!x"
  bitwise_not:
    doc: Flips every bit.
    reference: reference.py:bitwise_not
    axes: {dtype: all_integers}
    formula: "~x"
