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

// NaN if either is. Both are tested, since a driver may turn a comparison into the built-in, which
// drops NaN. Named values make no branch, and SwiftShader takes minutes over a chain of branches.
fn safe_min(a: f32, b: f32) -> f32 {
  let nan = max(bitcast<u32>(a) << 1u, bitcast<u32>(b) << 1u) > 0xff000000u;
  let extreme = min(a, b);
  let sum = a + b;
  return select(extreme, sum, nan);
}

// NaN if either is, as in safe_min.
fn safe_max(a: f32, b: f32) -> f32 {
  let nan = max(bitcast<u32>(a) << 1u, bitcast<u32>(b) << 1u) > 0xff000000u;
  let extreme = max(a, b);
  let sum = a + b;
  return select(extreme, sum, nan);
}

// The exponent is never positive, so nothing overflows.
fn safe_sigmoid(x: f32) -> f32 {
  let small = exp(-abs(x));
  return select(select(1.0, small, x < 0.0) / (1.0 + small), x, is_nan(x));
}

// The f32 nearest to a / b, from a guess within a few units of it. The residual is found on the
// significands, as integers that wrap, so that neither fast math nor an unfused fma can spoil it.
fn nearest_quotient(a: f32, b: f32, guess: f32) -> f32 {
  let bits = bitcast<vec3u>(vec3f(a, b, guess));
  let exponents = (bits >> vec3u(23u)) & vec3u(0xffu);
  let digits = (bits & vec3u(0x7fffffu)) | vec3u(0x800000u);
  let shift = (exponents.x + 150u - exponents.y - exponents.z) & 31u;
  let residual = bitcast<i32>((digits.x << shift) - digits.y * digits.z);
  let unit = bitcast<f32>((bits.z & 0xff800000u) - (23u << 23u));
  let ordinary = all(exponents > vec3u(0u, 0u, 48u)) && all(exponents < vec3u(255u));
  return select(guess, guess + f32(residual) / f32(digits.y) * unit, ordinary);
}

// The f32 nearest to the square root of x, from a guess within a few units of it.
fn nearest_root(x: f32, guess: f32) -> f32 {
  let bits = bitcast<vec2u>(vec2f(x, guess));
  let exponents = bits >> vec2u(23u);
  let digits = (bits & vec2u(0x7fffffu)) | vec2u(0x800000u);
  let shift = (exponents.x + 150u - 2u * exponents.y) & 31u;
  let residual = bitcast<i32>((digits.x << shift) - digits.y * digits.y);
  let unit = bitcast<f32>((exponents.y - 23u) << 23u);
  let ordinary = exponents.x > 0u && exponents.x < 255u;
  return select(guess, guess + f32(residual) / f32(2u * digits.y) * unit, ordinary);
}

// A GPU's own division may be 2.5 units off, so that 21 / 7 is truncated to 2.
fn rounded_div(a: f32, b: f32) -> f32 {
  return nearest_quotient(a, b, a / b);
}

// A GPU's own root may be as far off as its division.
fn rounded_sqrt(x: f32) -> f32 {
  return nearest_root(x, sqrt(x));
}

// base to a whole power, by squaring. It is exact wherever f32 holds the result.
fn repeated_product(base: f32, count: u32) -> f32 {
  var product = 1.0;
  var square = base;
  for (var rest = count; rest > 0u; rest >>= 1u) {
    product = select(product, product * square, (rest & 1u) != 0u);
    square *= square;
  }
  return product;
}

// pow for a finite base above zero. The built-in goes through a logarithm, and so misses results
// that are whole numbers, such as 169 to the power of 0.5.
fn positive_pow(base: f32, power: f32) -> f32 {
  let guess = pow(base, power);
  let size = abs(power);
  if size > 64.0 || !(guess > 1e-37 && guess < 1e37) {
    return guess;
  }
  var exact = 0.0;
  if size == floor(size) {
    exact = repeated_product(base, u32(size));
  } else if size == 0.5 {
    exact = rounded_sqrt(base);
  } else if base == floor(base) {
    // The power may be count / degree, and the base a whole number to that degree.
    for (var degree = 2u; degree <= 8u; degree++) {
      let count = round(size * f32(degree));
      if abs(size * f32(degree) - count) <= 1.2e-7 * count {
        let root = round(pow(base, 1.0 / f32(degree)));
        if repeated_product(root, degree) == base {
          exact = repeated_product(root, u32(count));
        }
        break;
      }
    }
  }
  if exact == 0.0 {
    return guess;
  }
  return select(exact, rounded_div(1.0, exact), power < 0.0);
}

// C's pow. The built-in is undefined for a base of zero or less.
fn safe_pow(base: f32, power: f32) -> f32 {
  if power == 0.0 || base == 1.0 {
    return 1.0;
  }
  if is_nan(base) || is_nan(power) {
    return base + power;
  }
  var size = select(positive_pow(abs(base), power), 1.0, base == -1.0);
  if base == 0.0 || abs(base) > 0x1.fffffep127f {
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

// Where element `i` of a strided operand is. `runs` is a constant, and 0 for a dense operand.
fn follow_view(i: u32, runs: u32, ends: vec2u, spans: vec4u, moves: vec4u) -> u32 {
  var place = ends.x;
  var rest = i;
  for (var r = 0u; r + 1u < runs; r++) {
    place += rest / spans[r] * moves[r];
    rest %= spans[r];
  }
  return select(place + rest * ends.y, i, runs == 0u);
}
