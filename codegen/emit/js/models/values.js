// What the functions that are translated from Python call. Each has Python's meaning.
// A whole number is a BigInt, None is null, and a list or a tuple is an array.

import { sameBytes } from "./choice.js";
import { DTYPES, LAYOUTS } from "./formats.js";
import * as r from "./rules.js";

export const fail = r.fail;
export const text = r.text;
export const texels = r.texels;
export const same_bytes = sameBytes;
export const index = Number;
export const is_list = Array.isArray;

export const is_text = (a) => typeof a === "string";
export const is_real = (a) => typeof a === "number";
export const is_whole = (a) => typeof a === "bigint" || typeof a === "boolean";
export const truth = (a) => (is_list(a) ? a.length > 0 : is_real(a) ? a !== 0 : !!a);

export function caught(thrown) {
  if (thrown instanceof r.Refusal) return thrown.message;
  throw thrown;
}

export const items = (a) => (is_list(a) ? a : fail(`${text(a)} is not a list`));
export const length = (a) => BigInt(items(a).length);
export const sized = (a, size) => (items(a).length === size ? a : fail("a list has another length"));
export const append = (a, item) => void items(a).push(item);
export const joined = (lists) => [].concat(...lists.map(items));
export const joined_text = (parts) => parts.map(text).join("");
export const like = (_, made) => made;

/** What `make` gives for each item, less any for which it gives nothing. */
export function each(a, make) {
  const all = [];
  for (const item of items(a)) {
    const made = make(item);
    if (made !== undefined) all.push(made);
  }
  return all;
}

function placeIn(a, given) {
  const number = Number(whole(given));
  const size = items(a).length;
  const place = number < 0 ? number + size : number;
  return place >= 0 && place < size ? place : fail("an index is out of range");
}

export const item = (a, place) => a[placeIn(a, place)];
export const set_item = (a, place, value) => void (a[placeIn(a, place)] = value);
export const slice = (a, start, stop) => r.slice(items(a), start ?? 0, stop ?? Infinity);

function whole(a) {
  if (typeof a === "bigint") return a;
  return is_whole(a) ? BigInt(a) : fail(`${text(a)} is not a whole number`);
}

export const to_float = (a) => (is_real(a) ? a : Number(whole(a)));
export const to_int = (a) => (is_real(a) ? r.to_int(a) : whole(a));
export const floor = (a) => to_int(is_real(a) ? Math.floor(a) : a);
export const is_finite = (a) => Number.isFinite(to_float(a));
export const log = (a) => (a <= 0 ? fail("the log of a number below 0") : Math.log(to_float(a)));
export const sqrt = (a) => r.sqrt(to_float(a));
export const pow = (a, b) => Math.pow(to_float(a), to_float(b));
export const to_f32 = (a) => Math.fround(to_float(a));

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export function f32_bits(a) {
  single[0] = to_float(a);
  return BigInt(singleBits[0]);
}

/** An operator, from what it does to whole numbers and to reals. */
const arithmetic = (ofWholes, ofReals) => (a, b) => {
  if (typeof a === "bigint" && typeof b === "bigint") return ofWholes(a, b);
  if (is_real(a) || is_real(b)) return ofReals(to_float(a), to_float(b));
  return ofWholes(whole(a), whole(b));
};

const plus = (a, b) => a + b;
const minus = (a, b) => a - b;
const times = (a, b) => a * b;
const sum = arithmetic(plus, plus);
const product = arithmetic(times, times);

function realMod(a, b) {
  const rest = b === 0 ? fail("division by zero") : a % b;
  return rest === 0 ? 0 * Math.sign(b) : rest < 0 !== b < 0 ? rest + b : rest;
}

function repeated(list, count) {
  const size = Math.max(list.length * Number(whole(count)), 0);
  return Array.from({ length: size }, (_, i) => list[i % list.length]);
}

export const add = (a, b) => (is_list(a) ? a.concat(items(b)) : is_text(a) ? a + b : sum(a, b));
export const subtract = arithmetic(minus, minus);
export const multiply = (a, b) => (is_list(a) ? repeated(a, b) : product(a, b));
export const divide = (a, b) => r.divide(to_float(a), to_float(b));
export const floor_div = arithmetic(r.floor_div, (a, b) => Math.round((a - realMod(a, b)) / b));
export const mod = arithmetic(r.mod, realMod);

const isNumber = (a) => is_whole(a) || is_real(a);

export function equal(a, b) {
  if (a === b) return true;
  if (is_list(a)) return is_list(b) && a.length === b.length && a.every((x, i) => equal(x, b[i]));
  return isNumber(a) && isNumber(b) && a == b;
}

export function less(a, b) {
  if (isNumber(a) && isNumber(b)) return a < b;
  const differs = items(a).findIndex((x, i) => i >= items(b).length || !equal(x, b[i]));
  return differs < 0 ? a.length < b.length : differs < b.length && less(a[differs], b[differs]);
}

export const at_most = (a, b) => less(a, b) || equal(a, b);

export const element_bytes = (dtype) => BigInt(DTYPES[dtype].bytes);
export const axis_order = (layout) => LAYOUTS[layout].order.map(BigInt);
export const dimensions_of = (layout) => BigInt(LAYOUTS[layout].dimensions);
export const binding_limit = (host) => host.device.max_binding_bytes;
export const bind = (host, op, forms, attrs) => host.bind(op, forms, attrs);
export const choose = (host, request, forms, views) => host.choose(request, forms, views);
