// The functions of the spec's expression language, with Python's meaning.
// Whole numbers are BigInts, since a rule's products may pass 2^53.

import { LAYOUTS } from "./formats.js";

/** Why a call, or one variant of it, cannot go ahead. `select` gives its message as the refusal. */
export class Refusal extends Error {}

export function fail(cause) {
  throw new Refusal(cause);
}

/** Runs `work`, and gives what `recover` makes of a refusal's message. */
export function attempt(work, recover) {
  try {
    return work();
  } catch (error) {
    if (error instanceof Refusal) return recover(error.message);
    throw error;
  }
}

export const text = (value) =>
  Array.isArray(value) ? `[${value.map(text).join(", ")}]` : String(value);

// JavaScript rounds towards zero, and Python down.
export function mod(a, b) {
  if (b === 0n) fail("division by zero");
  const rest = a % b;
  return rest !== 0n && rest < 0n !== b < 0n ? rest + b : rest;
}

export const floor_div = (a, b) => (a - mod(a, b)) / b;
export const ceil_div = (a, b) => -floor_div(-a, b);
export const round_up = (a, b) => ceil_div(a, b) * b;
export const divide = (a, b) => (b === 0 ? fail("division by zero") : a / b);
export const abs = (a) => (typeof a === "number" ? Math.abs(a) : a < 0n ? -a : a);
export const sqrt = (a) => (a < 0 ? fail("the square root of a negative number") : Math.sqrt(a));
export const to_float = (a) => Number(a);
export const to_int = (a) =>
  Number.isFinite(+a) ? BigInt(Math.trunc(+a)) : fail(`${a} is not whole`);

const within64Bits = (a) =>
  abs(a) < 2n ** 63n ? a : fail("a whole number is past the limit of 64 bits");
const places = (count) => (count < 0n ? fail("negative shift count") : count);

export const bit_and = (a, b) => a & b;
export const bit_or = (a, b) => a | b;
export const bit_xor = (a, b) => a ^ b;
export const bit_not = (a) => ~a;
export const shift_left = (a, count) => within64Bits(a << (count > 64n ? 64n : places(count)));
export const shift_right = (a, count) => a >> places(count);
export const log2 = (a) =>
  a < 1n ? fail("log2 of a number below 1") : BigInt(a.toString(2).length - 1);

export function power(base, exponent) {
  if (exponent < 0n || exponent > 64n) fail("an exponent is outside 0 to 64");
  return within64Bits(base ** exponent);
}

export const len = (items) => BigInt(items.length);
export const at = (items, index) => items.at(Number(index)) ?? fail("an index is out of range");
export const slice = (items, lower, upper = Infinity) => items.slice(Number(lower), Number(upper));
export const concat = (first, second) => [...first, ...second];
export const position = (items, item) => BigInt(items.findIndex((other) => same(other, item)));
export const contains = (items, item) => items.some((other) => same(other, item));
export const any = (items) => items.includes(true);
export const all = (items) => !items.includes(false);
export const sum = (items) => items.reduce((total, item) => total + item, 0n);
export const prod = (items) => items.reduce((total, item) => total * item, 1n);
export const sorted = (items) => [...items].sort((a, b) => Number(a - b));
export const strides = (shape) => shape.map((_, axis) => prod(shape.slice(axis + 1)));

export function same(a, b) {
  return Array.isArray(a) ? a.length === b.length && a.every((x, i) => same(x, b[i])) : a === b;
}

/** [make(item) for item in items if keep(item)] */
export const each = (items, keep, make) => items.filter(keep).map(make);

export function least(items) {
  return items.length ? items.reduce((a, b) => (b < a ? b : a)) : fail("min of an empty list");
}

export function most(items) {
  return items.length ? items.reduce((a, b) => (b > a ? b : a)) : fail("max of an empty list");
}

export function range(...bounds) {
  const [start, stop, step = 1n] = bounds.length === 1 ? [0n, ...bounds] : bounds;
  if (step === 0n) fail("the step of a range is zero");
  const count = ceil_div(stop - start, step);
  if (count > 64n) fail("a range is past the limit of 64 items");
  return Array.from({ length: Number(count) }, (_, i) => start + BigInt(i) * step);
}

/** Any shape as four dimensions: padded with ones, or with its leading ones folded together. */
export function nchw(shape) {
  if (shape.length <= 4) return [1n, 1n, 1n, 1n, ...shape].slice(-4);
  return [prod(shape.slice(0, -3)), ...shape.slice(-3)];
}

/** A buffer's layout has no texels, and is taken as texture_channels. */
export function texels(shape, name) {
  const layout = LAYOUTS[name]?.dimensions > 1 ? LAYOUTS[name] : LAYOUTS.texture_channels;
  const extent = [1n, 1n, 1n];
  nchw(shape).forEach((size, axis) => {
    extent[layout.side_of[axis]] *= axis === layout.vector_axis ? ceil_div(size, 4n) : size;
  });
  return extent;
}

/** Triples (divisor, extent, stride) that map an index of `full` to one of `own`. */
export function broadcast_runs(own, full) {
  const runs = [];
  let [divisor, stride, extend] = [1n, 1n, false];
  for (let back = 1; back <= Math.min(own.length, full.length); back++) {
    const [mine, extent] = [own.at(-back), full.at(-back)];
    if (extent <= 1n) continue;
    if (mine === extent && extend) runs[runs.length - 2] *= extent;
    else if (mine === extent) runs.push(divisor, extent, stride);
    extend = mine === extent;
    divisor *= extent;
    stride *= mine;
  }
  while (runs.length < 9) runs.push(1n, 1n, 0n);
  return runs;
}

// A value as a param or a constant holds it.

const tooWide = (value, type) => fail(`the param ${value} does not fit in ${type}`);

export const u32 = (a) => (BigInt.asUintN(32, a) === a ? Number(a) : tooWide(a, "u32"));
export const i32 = (a) => (BigInt.asIntN(32, a) === a ? Number(a) : tooWide(a, "i32"));
export const bool = (a) => Number(u32(a) !== 0);

export function f32(a) {
  const narrow = Math.fround(a);
  return Number.isFinite(a) && !Number.isFinite(narrow) ? tooWide(a, "f32") : narrow;
}
