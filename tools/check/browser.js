// The page's side of `shaderloom check --browser`. It uses the export beside it as any page would.

import { DTYPES, LAYOUTS } from "./kernels/dispatch/formats.js";
import { allocate, describe, read, requestDevice, run } from "./kernels/webgpu.js";

let gpu;

export async function open() {
  gpu = await requestDevice();
  const { description, vendor, architecture } = gpu.adapterInfo;
  return { ...describe(gpu), name: description || `${vendor} ${architecture}` };
}

/** For each source, Chromium's first error, or null. */
export function compile(sources) {
  return Promise.all(
    sources.map(async (code) => {
      gpu.pushErrorScope("validation");
      const module = gpu.createShaderModule({ code });
      const error = await gpu.popErrorScope();
      if (!error) return null;
      const { messages } = await module.getCompilationInfo();
      const first = messages.find(({ type }) => type === "error");
      return { line: first?.lineNum ?? 0, message: first?.message ?? error.message };
    }),
  );
}

const decode = (text) =>
  Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
const encode = (bytes) =>
  bytes.toBase64?.() ?? btoa(Array.from(bytes, (b) => String.fromCharCode(b)).join(""));

/** Runs a plan in memory that starts out full of one byte, and gives the tensors in `wanted`. */
async function once(plan, { fill, inputs }, wanted) {
  const resources = {};
  try {
    plan.tensors.forEach((tensor, i) => {
      if (tensor.storage !== i) return;
      const texels = tensor.extent.reduce((total, side) => total * side);
      const bytes = tensor.bytes || texels * DTYPES[tensor.dtype].texel_bytes;
      const data = new Uint8Array(bytes).fill(fill);
      if (i < inputs.length) data.set(decode(inputs[i]));
      resources[tensor.name] = allocate(gpu, tensor, data);
    });
    const reads = wanted.map((name) => plan.tensors.find((tensor) => tensor.name === name));
    const whole = (tensor) =>
      tensor.bytes ? { ...tensor, dtype: "f32", shape: [tensor.bytes / 4] } : tensor;
    // `run` submits before it waits, so the reads can queue behind it.
    const [, ...results] = await Promise.all([
      run(gpu, plan, resources),
      ...reads.map((tensor) => read(gpu, whole(tensor), resources[tensor.name])),
    ]);
    return results.map((buffer) => encode(new Uint8Array(buffer)));
  } finally {
    Object.values(resources).forEach((resource) => resource.destroy());
  }
}

/** Binds a tensor for each optional input that is left out, so that it is poisoned like the rest. */
function fillAbsent({ steps, tensors }) {
  for (const { shader, bindings } of steps) {
    shader.slots.forEach(({ texture, dtype, dimensions }, i) => {
      if (bindings[i] !== null) return;
      const storage = (bindings[i] = tensors.length);
      const layout = Object.keys(LAYOUTS).find((name) => LAYOUTS[name].dimensions === dimensions);
      const size = { shape: [1], bytes: texture ? 0 : 16, extent: [1, 1, 1] };
      tensors.push({ name: `absent ${storage}`, dtype, layout, storage, ...size });
    });
  }
}

export async function trial({ op, shapes, dtypes, attrs, options, guard, slack, runs, wanted }) {
  const { select } = await import(`./kernels/ops/${op}.js`);
  const plan = select(shapes, dtypes, attrs, describe(gpu), options);
  if (plan.refusal) return { error: `the exported dispatcher refuses it: ${plan.refusal}` };
  for (const tensor of plan.tensors) tensor.bytes &&= tensor.bytes + guard;
  for (const { shader, params } of plan.steps) {
    const words = new DataView(params.buffer, params.byteOffset);
    for (const [offset, value] of slack[shader.name] ?? []) words.setUint32(offset, value, true);
  }
  fillAbsent(plan);
  // Prepacked tensors are given only to poison them, so their steps must still run.
  plan.steps.unshift(...plan.prepacks.splice(0).flatMap(({ steps }) => steps));
  try {
    return { runs: await Promise.all(runs.map((data) => once(plan, data, wanted))) };
  } catch (error) {
    return { error: error.message };
  }
}
