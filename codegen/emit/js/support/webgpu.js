// Runs a plan on a WebGPU device. An engine with its own buffers and encoders needs none of this.

import * as executor from "./dispatch/executor.js";
import { LAYOUTS } from "./dispatch/formats.js";
import { checkLoops } from "./dispatch/loops.js";

export { describe, requestDevice } from "./dispatch/adapters.js";

const faultFlags = new WeakMap();
const loopTrials = new WeakMap();

const isTexture = (tensor) => LAYOUTS[tensor.layout].dimensions > 1;

export function allocate(gpu, tensor, data) {
  const used = executor.usedBytes(tensor);
  if (data && (data.byteLength < used || data.byteLength > Math.max(used, tensor.bytes)))
    throw new Error(`\`${tensor.name}\` takes ${used} bytes, not ${data.byteLength}`);
  const { dimensions } = LAYOUTS[tensor.layout];
  const resource = executor.create(gpu, { ...tensor, dimensions });
  if (data) executor.write(gpu, resource, data);
  return resource;
}

/** The buffer in which an op reports its faults. The next `read` looks at it. */
function armedFlags(gpu, plan, { op, tensor, messages }) {
  const known = executor.cached(faultFlags, gpu, () => new Map());
  const key = JSON.stringify([op, messages, plan.tensors[tensor].bytes]);
  const make = () => ({ op, messages, resource: allocate(gpu, plan.tensors[tensor]) });
  const flags = executor.cached(known, key, make);
  flags.armed = true;
  return flags.resource;
}

/** Submits the steps. What it allocates for this run alone joins `temporary`. */
function submit(gpu, plan, given, temporary) {
  const names = plan.tensors.map(({ name }) => name);
  const unknown = Object.keys(given).find((name) => !names.includes(name));
  if (unknown) throw new Error(`the plan has no tensor \`${unknown}\`: it has ${names.join(", ")}`);
  const hold = (resource) => (temporary.add(resource), resource);
  const resources = plan.tensors.map((tensor, i) => {
    const mine = Object.hasOwn(given, tensor.name) ? given[tensor.name] : undefined;
    if (!mine && tensor.role === "input")
      throw new Error(`the input \`${tensor.name}\` is missing`);
    if (tensor.storage !== i) return null;
    const faults = plan.faults.find((faults) => faults.tensor === i);
    if (faults) return armedFlags(gpu, plan, faults);
    if (!mine || ArrayBuffer.isView(mine)) return hold(allocate(gpu, tensor, mine));
    const fits = isTexture(tensor)
      ? mine instanceof GPUTexture
      : mine instanceof GPUBuffer && mine.size >= tensor.bytes;
    if (fits) return mine;
    const wanted = isTexture(tensor)
      ? "a GPUTexture"
      : `a GPUBuffer of ${tensor.bytes} bytes or more`;
    throw new Error(`\`${tensor.name}\` must be a typed array, or ${wanted}`);
  });
  const stale = plan.prepacks.filter(({ result }) => !given[names[result]]);
  const steps = [...stale.flatMap(({ steps }) => steps), ...plan.steps];
  const commands = steps.map(({ bindings }, step) => ({ step, bindings }));

  const { params, offsets } = executor.packParams(steps);
  const sizes = plan.tensors.map(({ bytes }) => bytes);
  const bound = { resources, sizes, params: hold(executor.createParams(gpu, params.length)) };
  executor.write(gpu, bound.params, params);
  executor.submit(gpu, (encoder) =>
    executor.dispatch(gpu, encoder, { steps, offsets }, commands, bound),
  );
  const kept = [...plan.outputs, ...plan.prepacks.map(({ result }) => result)];
  return Object.fromEntries(kept.map((i) => [names[i], resources[plan.tensors[i].storage]]));
}

export async function run(gpu, plan, given) {
  if (plan.refusal) throw new Error(plan.refusal);
  const temporary = new Set();
  try {
    const [results] = await Promise.all([
      executor.checked(gpu, () => submit(gpu, plan, given, temporary)),
      executor.cached(loopTrials, gpu, () => checkLoops(gpu)),
    ]);
    for (const resource of Object.values(results)) temporary.delete(resource);
    return results;
  } finally {
    for (const resource of temporary) resource.destroy();
  }
}

export async function read(gpu, tensor, resource) {
  const flags = [...(faultFlags.get(gpu)?.values() ?? [])].filter(({ armed }) => armed);
  const part = { resource, bytes: executor.usedBytes(tensor), extent: tensor.extent };
  const reading = executor.readNow(gpu, [part], flags);
  for (const each of flags) each.armed = false;
  return (await reading)[0];
}
