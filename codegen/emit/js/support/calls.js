// A call's operands and attrs, checked against its op and bound to the spec's names.
// A tensor's form is { shape, dtype, layout }, with BigInts for its dimensions.

import * as formats from "./formats.js";
import { attempt, fail, least, most, prod, same, text } from "./rules.js";

export const DTYPES = Object.keys(formats.DTYPES);
export const LAYOUTS = Object.keys(formats.LAYOUTS);

const MAX_RANK = 6;
const MAX_ELEMENTS = 2147483647n;
const MAX_F32 = 3.4028234663852886e38;
const RANGES = { u32: [0, 2 ** 32 - 1], i32: [-(2 ** 31), 2 ** 31 - 1] };

/** The value of a name that the host may have left out. Names such as `valueOf` are not inherited. */
export const own = (record, name) => (Object.hasOwn(record, name) ? record[name] : undefined);

export function checkNames(what, record, known) {
  for (const name of Object.keys(record)) {
    if (known.some((item) => item.name === name)) continue;
    const names = known.map((item) => item.name).join(", ");
    fail(`there is no ${what} \`${name}\`${names && `: use ${names}`}`);
  }
}

export function describe(op, inputs) {
  const given = op.inputs.flatMap((input, i) => {
    const forms = inputs[i].map((form) => form.dtype + text(form.shape)).join(", ");
    return forms ? [`${input.name}=${input.variadic ? `[${forms}]` : forms}`] : [];
  });
  return `${op.name}(${given.join(", ")})`;
}

export function checkShape(shape) {
  const refuse = (cause) => fail(`the shape ${text(shape)} ${cause}`);
  if (shape.length > MAX_RANK) refuse(`is past the limit of ${MAX_RANK} dimensions`);
  if (least([0n, ...shape]) < 0n) refuse("has a negative dimension");
  if (most([prod(shape), ...shape]) > MAX_ELEMENTS) {
    refuse(`is past the limit of ${MAX_ELEMENTS} elements: split it`);
  }
}

function checkScalar(attr, value) {
  const refuse = (rule) => fail(`\`${attr.name}\` must ${rule}, not ${text(value)}`);
  if (attr.type === "enum") {
    if (!attr.values.includes(value)) refuse(`be one of ${attr.values.join(", ")}`);
    return value;
  }
  if (!["number", "bigint", "boolean"].includes(typeof value)) {
    refuse(attr.type === "bool" ? "be true or false" : "be a number");
  }
  const number = Number(value);
  if (attr.type === "bool")
    return number === 0 || number === 1 ? !!number : refuse("be true or false");
  if (attr.type === "f32") {
    if (Number.isFinite(number) && Math.abs(number) > MAX_F32) refuse("fit in f32");
  } else {
    if (!Number.isInteger(number)) refuse("be a whole number");
    if (number < RANGES[attr.type][0] || number > RANGES[attr.type][1])
      refuse(`fit in ${attr.type}`);
  }
  if ("min" in attr && !(number >= attr.min)) refuse(`be at least ${attr.min}`);
  if ("max" in attr && !(number <= attr.max)) refuse(`be at most ${attr.max}`);
  return attr.type === "f32" ? number : BigInt(number);
}

export function checkAttr(attr, value) {
  if (value === undefined || value === null)
    return attr.default ?? fail(`\`${attr.name}\` is required`);
  if (!attr.length && !attr.max_length) return checkScalar(attr, value);
  const items = (Array.isArray(value) ? [...value] : [value]).map((item) =>
    checkScalar(attr, item),
  );
  const refuse = (count) => fail(`\`${attr.name}\` takes ${count}, not ${items.length}`);
  if (attr.max_length)
    return items.length > attr.max_length ? refuse(`up to ${attr.max_length} values`) : items;
  if (!items.length || attr.length % items.length) refuse(`${attr.length} values, or one for all`);
  return Array.from({ length: attr.length }, (_, i) => items[i % items.length]);
}

function bindInput(input, forms, env, dtypes) {
  const refuse = (cause) => fail(`\`${input.name}\` ${cause}`);
  if (input.optional) env[`has_${input.name}`] = forms.length > 0;
  else if (!forms.length) refuse("is required");
  for (const { shape, dtype } of forms) {
    checkShape(shape);
    const wanted = DTYPES.includes(input.dtype) ? input.dtype : (dtypes[input.dtype] ??= dtype);
    if (dtype !== wanted) refuse(`is ${dtype} and must be ${wanted}`);
    const rank = input.dims.length;
    if (shape.length < rank || (shape.length > rank && !input.lead)) {
      refuse(`must have rank ${rank}${input.lead ? " or more" : ""}, as [${input.pattern}]`);
    }
    input.dims.forEach((dim, axis) => {
      const size = shape[shape.length - rank + axis];
      if (typeof dim === "string" && (env[dim] ??= size) !== size) {
        fail(`${dim} is ${env[dim]} before, and ${size} in \`${input.name}\``);
      }
      if (typeof dim === "bigint" && dim !== size) refuse(`must have the shape [${input.pattern}]`);
    });
  }
  env[input.name] = input.variadic ? forms.map((form) => form.shape) : (forms[0]?.shape ?? [0n]);
}

function bindLead(op, inputs) {
  const leads = op.inputs.flatMap((input, i) => {
    const shape = input.lead && !input.variadic && !input.independent && inputs[i][0]?.shape;
    return shape ? [{ input, lead: shape.slice(0, shape.length - input.dims.length) }] : [];
  });
  const listed = () =>
    leads.map(({ input, lead }) => `${text(lead)} of \`${input.name}\``).join(" and ");
  const full = Array(Math.max(0, ...leads.map(({ lead }) => lead.length))).fill(1n);
  for (const { lead } of leads) {
    lead.forEach((size, i) => {
      const axis = full.length - lead.length + i;
      if (full[axis] === 1n) full[axis] = size;
      if (size !== full[axis] && size !== 1n) fail(`the dimensions ${listed()} do not broadcast`);
    });
  }
  if (leads.some(({ input, lead }) => !input.broadcast && !same(lead, full))) {
    fail(`the leading dimensions ${listed()} must be the same`);
  }
  return full;
}

/** `inputs` has a list of forms for each of the op's: none, one, or the items of a variadic one. */
export function bind(op, inputs, attrs, device) {
  const env = Object.assign(Object.create(null), { device });
  const dtypes = Object.create(null);
  checkNames("attr", attrs, op.attrs);
  for (const attr of op.attrs) {
    env[attr.name] = checkAttr(attr, own(attrs, attr.name));
    if (DTYPES.includes(env[attr.name])) dtypes[attr.name] = env[attr.name];
  }
  op.inputs.forEach((input, i) => bindInput(input, inputs[i], env, dtypes));
  // A dimension that only a missing input names is 0.
  for (const dim of op.inputs.flatMap((input) => input.dims)) {
    if (typeof dim === "string") env[dim] ??= 0n;
  }
  env._lead = bindLead(op, inputs);
  const failed = attempt(
    () => op.derive(env),
    (why) => `a rule of the spec failed: ${why}`,
  );
  if (failed) fail(failed);
  const outputs = op.outputs.map(({ name, dtype }) => {
    checkShape(env[name]);
    const bound = DTYPES.includes(dtype) ? dtype : dtypes[dtype];
    return { name, shape: env[name], dtype: bound ?? fail(`\`${dtype}\` does not name a dtype`) };
  });
  return { op, inputs, env, dtypes, outputs, device };
}
