# The less common functions of one value. Each `body` is the WGSL for an x that is not NaN.
family:
  tan:
    doc: The tangent of an angle in radians.
    reference: reference.py:tan
    check: {ranges: {x: [-20, 20]}}
    vars:
      body: |-
        // Quarter turns are taken out in three parts, so that what is left keeps its digits near a pole.
        var angle = x;
        if abs(x) > 8192.0 && abs(x) <= 0x1.fffffep127f {
          angle = wrap_angle(x);
        }
        let turns = round(angle * 0.63661977237);
        let r = fma(-turns, 7.54978995e-8, fma(-turns, 4.837512969970703125e-4, fma(-turns, 1.5703125, angle)));
        let sides = vec2f(sine(r, 0.0), sine(r, 0.5));
        return select(sides.x / sides.y, -sides.y / sides.x, fract(0.5 * turns) != 0.0);
  asin:
    doc: The angle whose sine is x, from -pi / 2 to pi / 2.
    reference: reference.py:asin
    check: &unit {ranges: {x: [-1, 1]}}
    vars:
      body: |-
        let angle = folded_asin(abs(x));
        let size = select(angle, 1.57079632679 - 2.0 * angle, abs(x) > 0.5);
        return select(signed(size, x), not_a_number(), abs(x) > 1.0);
  acos:
    doc: The angle whose cosine is x, from 0 to pi.
    reference: reference.py:acos
    check: *unit
    vars:
      body: |-
        let angle = signed(folded_asin(abs(x)), x);
        let steep = 2.0 * angle + select(0.0, 3.14159265359, x < 0.0);
        return select(select(1.57079632679 - angle, steep, abs(x) > 0.5), not_a_number(), abs(x) > 1.0);
  atan:
    doc: The angle whose tangent is x, from -pi / 2 to pi / 2.
    reference: reference.py:atan
    vars: {body: "return signed(angle_of(min(abs(x), 1e30), 1.0), x);"}
  sinh:
    doc: The hyperbolic sine.
    reference: reference.py:sinh
    check: &modest {ranges: {x: [-10, 10]}}
    vars:
      body: |-
        let grown = exp_minus_one(min(abs(x), 15.0));
        return signed(select(0.5 * (grown + grown / (grown + 1.0)), exp(abs(x) - LN2), abs(x) > 15.0), x);
  cosh:
    doc: The hyperbolic cosine.
    reference: reference.py:cosh
    check: *modest
    vars: {body: "return select(0.5 * (exp(x) + exp(-x)), exp(abs(x) - LN2), abs(x) > 15.0);"}
  asinh:
    doc: The inverse of the hyperbolic sine.
    reference: reference.py:asinh
    vars:
      body: |-
        let a = min(abs(x), 1e9);
        let near = log_one_plus(a + a * a / (1.0 + sqrt(1.0 + a * a)));
        return signed(select(near, log_one_plus(abs(x)) + LN2, abs(x) > 1e9), x);
  acosh:
    doc: The inverse of the hyperbolic cosine.
    reference: reference.py:acosh
    check: {ranges: {x: [1, 30]}}
    vars:
      body: |-
        let t = clamp(x - 1.0, 0.0, 1e9);
        let size = select(log_one_plus(t + sqrt(t * (t + 2.0))), log_one_plus(x) + LN2, x > 1e9);
        return select(size, not_a_number(), x < 1.0);
  atanh:
    doc: The inverse of the hyperbolic tangent.
    reference: reference.py:atanh
    check: *unit
    vars:
      body: |-
        let size = select(0.5 * log_one_plus(2.0 * abs(x) / (1.0 - abs(x))), infinity(), abs(x) == 1.0);
        return select(signed(size, x), not_a_number(), abs(x) > 1.0);
  log1p:
    doc: y = log(1 + x), which keeps its digits near 0.
    reference: reference.py:log1p
    check: {ranges: {x: [-1, 3]}}
    vars: {body: return log_one_plus(x);}
  expm1:
    doc: y = exp(x) - 1, which keeps its digits near 0.
    reference: reference.py:expm1
    check: {ranges: {x: [-5, 5]}}
    vars: {body: return exp_minus_one(x);}
  softplus:
    doc: y = log(1 + exp(x)), which does not overflow.
    reference: reference.py:softplus
    vars: {body: "return max(x, 0.0) + log_one_plus(exp(-abs(x)));"}

inputs:
  x: ...
outputs:
  y: ...

kernels:
  stream:
    template: functions.wgsl.j2
    axes:
      dtype: [f32, f16]
    params:
      items: 8 // dtype.bytes
    workgroup: min(256, device.max_workgroup_threads)
    grid: ceil_div(y.vectors, workgroup.x * items)
