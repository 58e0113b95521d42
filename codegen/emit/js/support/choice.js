// Choosing a variant for a call, and working out its dispatches.

import { checkShape } from "./calls.js";
import { DTYPES, LAYOUTS, TEXTURE_LIMITS } from "./formats.js";
import * as r from "./rules.js";

const { attempt, fail, text } = r;

const MAX_GRID = 65535n;
const MAX_REPEATS = 65536;
const MOST_REASONS = 40;
const SETTERS = { u32: "setUint32", i32: "setInt32", f32: "setFloat32" };

export const isTexture = (layout) => LAYOUTS[layout].dimensions > 1;
export const bytesOf = (form) => r.prod(form.shape) * BigInt(DTYPES[form.dtype].bytes);

/** Whether two layouts put this shape's elements in the same places. */
export function sameBytes(shape, a, b) {
  const dims = r.nchw(shape);
  const stored = (layout) => LAYOUTS[layout].order.filter((axis) => dims[axis] !== 1n).join();
  return a === b || (!isTexture(a) && !isTexture(b) && stored(a) === stored(b));
}

function checkFit(name, form, device) {
  if (isTexture(form.layout)) {
    const field = TEXTURE_LIMITS[LAYOUTS[form.layout].dimensions];
    const [extent, limit] = [r.texels(form.shape, form.layout), device[field]];
    if (r.most(extent) > limit) {
      fail(`\`${name}\` takes ${text(extent)} texels, past ${field} = ${limit}`);
    }
  } else if (bytesOf(form) > device.max_binding_bytes) {
    fail(
      `\`${name}\` takes ${bytesOf(form)} bytes, past max_binding_bytes = ${device.max_binding_bytes}`,
    );
  }
}

/** The grid to dispatch, and the width of its rows if it had to be folded, else 0. */
function fold(grid) {
  if (r.least(grid) < 0n) fail(`its grid ${text(grid)} is negative`);
  if (r.least(grid) === 0n) return [[0n, 0n, 0n], 0n];
  if (r.most(grid) <= MAX_GRID) return [grid, 0n];
  const rows = r.ceil_div(r.prod(grid), MAX_GRID);
  if (rows > MAX_GRID) fail(`its grid ${text(grid)} is past the limit of 65535 x 65535 workgroups`);
  const width = r.ceil_div(r.prod(grid), rows);
  return [[width, rows, 1n], width];
}

/** A raw shader reads its place straight from the device. */
function unfolded(grid, device) {
  if (grid.some((side, axis) => side < 0n || side > device.max_grid[axis])) {
    fail(`its grid ${text(grid)} is outside the device's limits`);
  }
  return [r.least(grid) ? grid : [0n, 0n, 0n]];
}

/** The generator counts an array whose length is zero or less as this many bytes. */
const EMPTY_ARRAY = 2 ** 40;

const tooMuchMemory = (bytes, device) =>
  bytes >= EMPTY_ARRAY
    ? "its constants give an array a length of zero or less"
    : `it needs ${bytes} bytes, past max_workgroup_memory = ${device.max_workgroup_memory}`;

/** One dispatch, as its rule fills it in. */
class Launch {
  constructor(index, workgroup, bytes) {
    Object.assign(this, { index, workgroup, grid: [], workgroup_bytes: 0n, constants: {} });
    this.params = new DataView(new ArrayBuffer(bytes));
  }

  put(offset, type, value) {
    this.params[SETTERS[type]](offset, r[type](value), true);
  }

  putList(offsets, type, items, padded) {
    if (items.length > offsets.length || (items.length < offsets.length && !padded)) {
      fail(`the list ${text(items)} does not have the length of its param, ${offsets.length}`);
    }
    items.forEach((item, i) => this.put(offsets[i], type, item));
  }

  specialize(id, type, value) {
    this.constants[id] = r[type](value);
  }
}

function dispatch({ env, device }, stage, item, tuned) {
  const own = stage.workgroup(env);
  const workgroup = tuned ?? own;
  const fits = workgroup.every(
    (side, axis) => side > 0n && side <= device.max_workgroup_size[axis],
  );
  if (!fits || r.prod(workgroup) > device.max_workgroup_threads) {
    fail(`its workgroup ${text(workgroup)} is outside the device's limits`);
  }
  const launch = new Launch(BigInt(item), workgroup, stage.shader.params_bytes);
  stage.launch(env, launch);
  if (launch.workgroup_bytes > device.max_workgroup_memory) {
    fail(tooMuchMemory(launch.workgroup_bytes, device));
  }
  const [grid, width] = stage.raw ? unfolded(launch.grid, device) : fold(launch.grid);
  if (!stage.raw) launch.putList([0, 4, 8, 12], "u32", [...launch.grid, width], false);
  const step = {
    shader: stage.shader,
    params: new Uint8Array(launch.params.buffer),
    constants: launch.constants,
    workgroup: workgroup.map(Number),
    grid: grid.map(Number),
  };
  return { item, step };
}

/** Works out a variant's dispatches, or refuses if they would pass a limit. */
export function prepare(call, variant, workgroups = []) {
  const { op, env, device } = call;
  const outputs = call.outputs.map((form, i) => ({
    ...form,
    layout: variant.layouts[op.inputs.length + i],
  }));
  let work = outputs.some((form) => r.prod(form.shape) > 0n);
  op.inputs.forEach((input, i) => {
    const layout = variant.layouts[i];
    for (const form of call.inputs[i]) {
      work ||= input.update;
      if (input.update && !sameBytes(form.shape, form.layout, layout)) {
        fail(`it updates \`${input.name}\` in place as ${layout}, not ${form.layout}`);
      }
      checkFit(input.name, { ...form, layout }, device);
    }
  });
  for (const form of outputs) checkFit(form.name, form, device);
  const choice = { variant, workgroups, outputs, scratch: [], prepack: [], dispatches: [] };
  if (!work) return choice;
  for (const { name, dtype, shape } of variant.scratch ?? []) {
    const form = { name, shape: shape(env), dtype, layout: "row_major" };
    checkShape(form.shape);
    checkFit(name, form, device);
    choice.scratch.push(form);
  }
  choice.prepack = (variant.prepack ?? []).map((how) => ({ ...how, attrs: how.attrs(env) }));
  const add = (from, to, turn) => {
    for (let i = from; i < to; i++) {
      const stage = variant.stages[i];
      const count = stage.each ? env[stage.each].length : turn + 1;
      for (let item = turn; item < count; item += stage.together ?? 1) {
        choice.dispatches.push(dispatch(call, stage, item, workgroups[i]));
      }
    }
  };
  const [first, end, rule] = variant.repeat ?? [0, 0];
  const times = rule?.(env) ?? 0;
  if (times > MAX_REPEATS) fail(`it repeats ${times} times, past the limit of ${MAX_REPEATS}`);
  add(0, first, 0);
  for (let turn = 0; turn < times; turn++) add(first, end, turn);
  add(end, variant.stages.length, 0);
  return choice;
}

// Each of these gives its reason for ruling a variant out, or nothing.

function wrongDtype(call, variant) {
  for (const [name, dtype] of Object.entries(variant.dtypes)) {
    const given = call.dtypes[name] ?? dtype;
    if (variant.by_width?.includes(name) && DTYPES[given].bytes === DTYPES[dtype].bytes) continue;
    if (given !== dtype) return `it is for ${name} = ${dtype}`;
  }
}

function unsupported(device, variant) {
  const missing = (variant.features ?? []).filter((name) => !device.features.includes(name));
  if (missing.length) return `the device lacks ${missing.join(", ")}`;
  for (const { shader } of variant.stages) {
    if (shader.workgroup_bytes > device.max_workgroup_memory) {
      return tooMuchMemory(shader.workgroup_bytes, device);
    }
    const buffers = shader.slots.filter((slot) => !slot.texture).length;
    if (buffers > device.max_bindings) {
      return `it binds ${buffers} buffers, past max_bindings = ${device.max_bindings}`;
    }
  }
}

function incorrect({ op, inputs, env }, variant) {
  for (const [source, holds] of variant.when ?? []) {
    const why = attempt(
      () => !holds(env) && "is false",
      (cause) => `failed: ${cause}`,
    );
    if (why) return `\`${source}\` ${why}`;
  }
  if (!variant.reads) return undefined;
  const used = [
    ...op.inputs.filter((input, i) => input.optional && inputs[i].length),
    ...op.attrs.filter((attr) => "default" in attr && !r.same(attr.default, env[attr.name])),
  ];
  const unread = used.find(({ name }) => !variant.reads.includes(name));
  return unread && `it does not read \`${unread.name}\``;
}

export const ruledOut = (call, variant) =>
  wrongDtype(call, variant) || unsupported(call.device, variant) || incorrect(call, variant);

/** The variants that a name, a key or a pattern with `*` stands for. */
function named(variants, forced) {
  if (!forced) return variants.filter((variant) => !variant.tuned_only);
  const pattern = new RegExp(`^${forced.replace(/[^\w*]/g, "-").replace(/\*+/g, ".*")}$`);
  const key = forced.toLowerCase().replace(/^0x/, "");
  return variants.filter((variant) => pattern.test(variant.name) || variant.key === key);
}

/** Where to look, best first. An extension is not worth converting a tensor for. */
function layoutOrder({ op, inputs }, any, first) {
  // The largest input that has left row_major leads, as weights and biases stay there.
  const special = inputs.flat().filter((form) => form.layout !== "row_major");
  const largest = special.reduce((a, b) => (r.prod(b.shape) > r.prod(a.shape) ? b : a), special[0]);
  const native = largest?.layout ?? "row_major";
  const near = first ? [first] : [isTexture(native) ? native : (op.prefer ?? native), native];
  return new Set([...near, ...(any ? Object.keys(LAYOUTS) : [])]);
}

/**
 * Scores variants by their group's function, which works out shared terms once. If that fails, as
 * it may on a term that only a ruled-out variant needs, each variant's own rule decides.
 */
function scorer(env) {
  const groups = new Map();
  return ({ score, scores, place }) => {
    if (scores && !groups.has(scores)) {
      const group = attempt(
        () => scores(env),
        () => null,
      );
      groups.set(scores, group);
    }
    return groups.get(scores)?.[place] ?? score(env);
  };
}

/** The correct variants, by score. Ties go to the first declared. */
function ranked(call, variants) {
  const scoreOf = scorer(call.env);
  const scored = variants
    .filter((variant) => !ruledOut(call, variant))
    .map((variant) => {
      // A score can fail, as on empty shapes. The variant is still correct.
      const score = attempt(
        () => scoreOf(variant),
        () => NaN,
      );
      return { variant, score: Number.isNaN(score) ? -Infinity : score };
    });
  return scored
    .sort((a, b) => (a.score < b.score) - (a.score > b.score))
    .map(({ variant }) => variant);
}

function nothingApplies(call, variants) {
  const typed = variants.filter((variant) => !wrongDtype(call, variant));
  const shown = typed.length ? typed : variants;
  const lines = shown.slice(0, MOST_REASONS).map((variant) => {
    const unfit = () => prepare(call, variant) && "it reads another layout";
    return `\n  ${variant.name}: ${ruledOut(call, variant) || attempt(unfit, (why) => why)}`;
  });
  if (shown.length > MOST_REASONS) lines.push(`\n  ... and ${shown.length - MOST_REASONS} more`);
  return `no variant applies.${lines.join("")}`;
}

/** A conversion may go by way of row_major, and no other way, or it could go on for ever. */
function circular({ op, inputs, env }, layout) {
  if (op !== op.convert?.() || layout === inputs[0][0].layout) return false;
  return layout !== "row_major" || env.to === "row_major";
}

/** A compiled model also says which variants may run the call, and which layout to try first. */
export function choose(call, forced, among = call.op.variants, first = null) {
  const variants = named(among, forced);
  if (!variants.length) fail(`there is no variant '${forced}'`);
  for (const extension of [true, false]) {
    for (const layout of layoutOrder(call, !extension || forced, first)) {
      if (!forced && circular(call, layout)) continue;
      const group = variants.filter((v) => v.layout === layout && !!v.extension === extension);
      for (const variant of ranked(call, group)) {
        const choice = attempt(
          () => prepare(call, variant),
          () => null,
        );
        if (choice) return choice;
      }
    }
  }
  return fail(nothingApplies(call, variants));
}
