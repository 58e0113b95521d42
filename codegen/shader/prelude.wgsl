// Made at run time: a constant infinity is an error in WGSL.
fn infinity() -> f32 {
  var bits = 0x7f800000u;
  return bitcast<f32>(bits);
}

// Reads the bits, since a compiler may fold `x != x` away.
fn is_nan(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

// Some drivers overflow inside tanh, and lose the small values too.
fn safe_tanh(x: f32) -> f32 {
  let near_zero = x - x * x * x / 3.0;
  return select(tanh(clamp(x, -15.0, 15.0)), near_zero, abs(x) < 0.02 || is_nan(x));
}

// C's pow. The built-in is undefined for a base of zero or less.
fn safe_pow(base: f32, power: f32) -> f32 {
  if power == 0.0 || base == 1.0 {
    return 1.0;
  }
  if is_nan(base) || is_nan(power) {
    return base + power;
  }
  var size = select(pow(abs(base), power), 1.0, base == -1.0);
  if base == 0.0 || abs(base) == infinity() {
    size = select(0.0, infinity(), (power < 0.0) == (base == 0.0));
  } else if base < 0.0 && power != floor(power) {
    var bits = 0x7fc00000u;
    return bitcast<f32>(bits);
  }
  let odd = abs(power) < 16777216.0 && abs(power - 2.0 * floor(power * 0.5)) == 1.0;
  return select(size, -size, odd && bitcast<i32>(base) < 0);
}

// Within 2e-7, by Abramowitz and Stegun's formula 7.1.26.
fn erf(x: f32) -> f32 {
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let upper = (1.061405429 * t - 1.453152027) * t + 1.421413741;
  let series = ((upper * t - 0.284496736) * t + 0.254829592) * t;
  let size = 1.0 - series * exp(-x * x);
  return select(size, -size, x < 0.0);
}
