# The activations that a kernel can apply to its results. An op includes the part, and its template
# imports epilogue.wgsl.j2 or epilogue.glsl.j2.
#
# To add one, add a word below. The enum, the fusion in graphs and both epilogues follow from it.
#   fuse     the op that a graph may replace by this word
#   take     the attrs to copy from that op
#   formula  the result for the f32 `v`, with any names that `let` defines
# Both epilogues use the same text, so keep to arithmetic, comparisons, `select`, the safe math
# functions, and the built-in ones that WGSL and GLSL name alike. The reference is the function of
# the same name in elementwise/reference.py.
parts:
  activation:
    attrs:
      activation:
        type: enum
        default: none
        values:
          none:
            vars: {formula: v}
          relu:
            fuse: relu
            vars:
              formula: select(max(v, 0.0), v, is_nan(v))
          clip:
            fuse: clip
            take: [low, high]
            vars:
              # As in the op, a bound at the end of f32's range is none.
              let:
                raised: select(max(v, params.low), v, params.low <= -3.4e38)
                capped: select(min(raised, params.high), raised, params.high >= 3.4e38)
              formula: select(capped, v, is_nan(v))
          gelu:
            fuse: gelu
            vars:
              formula: 0.5 * v * (1.0 + erf(v * 0.70710678))
          silu:
            fuse: silu
            vars:
              # The exponent is never positive, so nothing overflows.
              let: {small: exp(-abs(v))}
              formula: v * (select(1.0, small, v < 0.0) / (1.0 + small))
          sigmoid:
            fuse: sigmoid
            vars:
              let: {small: exp(-abs(v))}
              formula: select(select(1.0, small, v < 0.0) / (1.0 + small), v, is_nan(v))
          tanh:
            fuse: tanh
            vars:
              formula: safe_tanh(v)
      low: {type: f32, default: 0.0, doc: The lower bound of `clip`.}
      high: {type: f32, default: 6.0, doc: The upper bound of `clip`.}
    assert:
      - that: activation != 'clip' or (abs(low) >= 0 and abs(high) >= 0)
        else: a bound cannot be NaN
