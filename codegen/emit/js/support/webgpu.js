// Runs a plan on a WebGPU device. An engine with its own buffers and encoders needs none of this.

import { DTYPES, LAYOUTS } from "./dispatch/formats.js";

const FEATURES = { f16: "shader-f16", subgroups: "subgroups" };
const LIMITS = [
  "maxBufferSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupSizeY",
  "maxComputeWorkgroupSizeZ",
  "maxComputeWorkgroupStorageSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxTextureDimension2D",
  "maxTextureDimension3D",
];
const VENDORS = [
  "amd",
  "apple",
  "arm",
  "google",
  "imagination",
  "intel",
  "mesa",
  "nvidia",
  "qualcomm",
];

const pipelines = new WeakMap();
const faultFlags = new WeakMap();

const isTexture = (tensor) => LAYOUTS[tensor.layout].dimensions > 1;
const product = (sizes) => sizes.reduce((total, size) => total * size, 1);
const roundUp = (size, unit) => Math.ceil(size / unit) * unit;

/** The bytes that hold a tensor's elements, less a buffer's padding. */
function usedBytes(tensor) {
  if (isTexture(tensor)) return product(tensor.extent) * DTYPES[tensor.dtype].texel_bytes;
  return product(tensor.shape) * DTYPES[tensor.dtype].bytes;
}

export async function requestDevice(options) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter(options);
  if (!adapter)
    throw new Error("There is no WebGPU here. It needs a recent browser, and https or localhost.");
  return adapter.requestDevice({
    requiredFeatures: Object.values(FEATURES).filter((name) => adapter.features.has(name)),
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  });
}

export function describe(gpu) {
  const { limits, adapterInfo: info = {} } = gpu;
  const features = Object.keys(FEATURES).filter((name) => gpu.features.has(FEATURES[name]));
  const lanes = features.includes("subgroups");
  // WebGPU cannot ask for a size of subgroup, so the adapter must have no other.
  if (lanes && info.subgroupMinSize && info.subgroupMinSize === info.subgroupMaxSize)
    features.push(`subgroup_size_${info.subgroupMinSize}`);
  const bindingBytes = Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize);
  return {
    vendor: VENDORS.includes(info.vendor) ? info.vendor : "other",
    kind: info.isFallbackAdapter ? "cpu" : "other",
    features,
    subgroup_size: lanes ? (info.subgroupMaxSize ?? 128) : 0,
    min_subgroup_size: lanes ? (info.subgroupMinSize ?? 4) : 0,
    multiprocessors: info.isFallbackAdapter ? 4 : 16, // browsers do not tell
    max_workgroup_memory: limits.maxComputeWorkgroupStorageSize,
    // A browser that hides the vendor may be on Metal, where only 256 threads are sure to run.
    max_workgroup_threads: Math.min(
      limits.maxComputeInvocationsPerWorkgroup,
      info.vendor ? Infinity : 256,
    ),
    max_workgroup_size: [..."XYZ"].map((side) => limits[`maxComputeWorkgroupSize${side}`]),
    max_grid: Array(3).fill(limits.maxComputeWorkgroupsPerDimension),
    max_bindings: limits.maxStorageBuffersPerShaderStage,
    max_binding_bytes: bindingBytes - (bindingBytes % 16),
    max_texture_extent: limits.maxTextureDimension3D,
    max_texture_extent_2d: limits.maxTextureDimension2D,
  };
}

export function allocate(gpu, tensor, data) {
  if (
    data &&
    (data.byteLength < usedBytes(tensor) ||
      data.byteLength > Math.max(usedBytes(tensor), tensor.bytes))
  ) {
    throw new Error(`\`${tensor.name}\` takes ${usedBytes(tensor)} bytes, not ${data.byteLength}`);
  }
  const label = tensor.name;
  if (!isTexture(tensor)) {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return filledBuffer(gpu, { label, size: tensor.bytes, usage }, data);
  }
  const { webgpu_format: format, texel_bytes: bytes } = DTYPES[tensor.dtype];
  const { TEXTURE_BINDING, STORAGE_BINDING, COPY_SRC, COPY_DST } = GPUTextureUsage;
  const usage = TEXTURE_BINDING | STORAGE_BINDING | COPY_SRC | COPY_DST;
  const size = tensor.extent.map((side) => Math.max(side, 1));
  const dimension = `${LAYOUTS[tensor.layout].dimensions}d`;
  const texture = gpu.createTexture({ label, dimension, size, format, usage });
  if (data?.byteLength) {
    gpu.queue.writeTexture(
      { texture },
      data,
      { bytesPerRow: size[0] * bytes, rowsPerImage: size[1] },
      size,
    );
  }
  return texture;
}

function filledBuffer(gpu, descriptor, data) {
  const buffer = gpu.createBuffer({ ...descriptor, mappedAtCreation: !!data });
  if (data) {
    new Uint8Array(buffer.getMappedRange()).set(
      new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
    );
    buffer.unmap();
  }
  return buffer;
}

function slotLayout({ texture, writable, dtype, dimensions }) {
  if (!texture) return { buffer: { type: writable ? "storage" : "read-only-storage" } };
  const { webgpu_format: format, sample_type: sampleType } = DTYPES[dtype];
  const viewDimension = `${dimensions}d`;
  if (writable) return { storageTexture: { access: "write-only", format, viewDimension } };
  return { texture: { sampleType, viewDimension } };
}

/** The layout is explicit, since `auto` leaves out the bindings that a shader does not use. */
function pipelineOf(gpu, { shader, constants }) {
  if (!pipelines.has(gpu)) pipelines.set(gpu, new Map());
  const key = `${shader.key} ${Object.values(constants).map((value) => (Object.is(value, -0) ? "-0" : value))}`;
  if (!pipelines.get(gpu).has(key)) {
    const entries = shader.slots.map((slot) => ({ binding: slot.binding, ...slotLayout(slot) }));
    if (shader.params_bytes)
      entries.push({ binding: shader.params_binding, buffer: { type: "uniform" } });
    const group = gpu.createBindGroupLayout({
      entries: entries.map((entry) => ({ ...entry, visibility: GPUShaderStage.COMPUTE })),
    });
    const module = gpu.createShaderModule({ label: shader.name, code: shader.wgsl });
    const pipeline = gpu.createComputePipeline({
      label: shader.name,
      layout: gpu.createPipelineLayout({ bindGroupLayouts: [group] }),
      compute: { module, entryPoint: "main", constants },
    });
    pipelines.get(gpu).set(key, { pipeline, group });
  }
  return pipelines.get(gpu).get(key);
}

/** The buffer in which an op reports its faults. The next `read` looks at it. */
function armedFlags(gpu, plan, { op, tensor, messages }) {
  if (!faultFlags.has(gpu)) faultFlags.set(gpu, new Map());
  const known = faultFlags.get(gpu);
  const { bytes } = plan.tensors[tensor];
  const key = JSON.stringify([op, messages, bytes]);
  if (!known.has(key))
    known.set(key, { op, messages, bytes, buffer: allocate(gpu, plan.tensors[tensor]) });
  known.get(key).armed = true;
  return known.get(key).buffer;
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

  const encoder = gpu.createCommandEncoder();
  const pass = encoder.beginComputePass();
  for (const step of [...stale.flatMap(({ steps }) => steps), ...plan.steps]) {
    const { pipeline, group } = pipelineOf(gpu, step);
    const entries = step.shader.slots.map(({ binding, texture, dtype, dimensions }, i) => {
      const blank = {
        name: "placeholder",
        layout: Object.keys(LAYOUTS).find((name) => LAYOUTS[name].dimensions === dimensions),
        dtype,
        bytes: 16,
        extent: [1, 1, 1],
      };
      const tensor = plan.tensors[step.bindings[i]] ?? blank;
      const resource = resources[step.bindings[i]] ?? hold(allocate(gpu, blank));
      return {
        binding,
        resource: texture ? resource.createView() : { buffer: resource, size: tensor.bytes },
      };
    });
    if (step.params.length) {
      const descriptor = { size: roundUp(step.params.length, 16), usage: GPUBufferUsage.UNIFORM };
      const buffer = hold(filledBuffer(gpu, descriptor, step.params));
      entries.push({ binding: step.shader.params_binding, resource: { buffer } });
    }
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, gpu.createBindGroup({ layout: group, entries }));
    pass.dispatchWorkgroups(...step.grid);
  }
  pass.end();
  gpu.queue.submit([encoder.finish()]);
  const kept = [...plan.outputs, ...plan.prepacks.map(({ result }) => result)];
  return Object.fromEntries(kept.map((i) => [names[i], resources[plan.tensors[i].storage]]));
}

export async function run(gpu, plan, given) {
  if (plan.refusal) throw new Error(plan.refusal);
  const temporary = new Set();
  try {
    const results = await checked(gpu, () => submit(gpu, plan, given, temporary));
    for (const resource of Object.values(results)) temporary.delete(resource);
    return results;
  } finally {
    for (const resource of temporary) resource.destroy();
  }
}

/** WebGPU reports errors on the side and carries on with zeros, so turn them into exceptions. */
async function checked(gpu, work) {
  const filters = ["validation", "out-of-memory", "internal"];
  filters.forEach((filter) => gpu.pushErrorScope(filter));
  let result;
  try {
    result = work();
  } finally {
    const error = (await Promise.all(filters.map(() => gpu.popErrorScope()))).find(Boolean);
    if (error) throw new Error(error.message);
  }
  return result;
}

export async function read(gpu, tensor, resource) {
  const bytes = new Uint8Array(usedBytes(tensor));
  const flags = [...(faultFlags.get(gpu)?.values() ?? [])].filter(({ armed }) => armed);
  if (!bytes.length && !flags.length) return bytes.buffer;
  const [width, height, depth] = tensor.extent;
  // The rows of a texture are copied 256 bytes apart, and a buffer is one row.
  const [rows, row] = isTexture(tensor)
    ? [height * depth, width * DTYPES[tensor.dtype].texel_bytes]
    : [1, bytes.length];
  const pitch = roundUp(row, isTexture(tensor) ? 256 : 4);
  // The fault flags travel in the same buffer, after the tensor.
  let size = rows * pitch;
  const offsets = flags.map(({ bytes }) => (size += bytes) - bytes);
  const buffer = gpu.createBuffer({
    size,
    usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST,
  });
  try {
    await checked(gpu, () => {
      const encoder = gpu.createCommandEncoder();
      const target = { buffer, bytesPerRow: pitch, rowsPerImage: height };
      if (!isTexture(tensor)) encoder.copyBufferToBuffer(resource, 0, buffer, 0, pitch);
      else if (bytes.length)
        encoder.copyTextureToBuffer({ texture: resource }, target, tensor.extent);
      flags.forEach((each, i) => {
        encoder.copyBufferToBuffer(each.buffer, 0, buffer, offsets[i], each.bytes);
        encoder.clearBuffer(each.buffer);
      });
      gpu.queue.submit([encoder.finish()]);
      for (const each of flags) each.armed = false;
    });
    await buffer.mapAsync(GPUMapMode.READ);
    const mapped = new Uint8Array(buffer.getMappedRange());
    const faults = flags.flatMap(({ op, messages }, i) => {
      const words = new Uint32Array(mapped.buffer, offsets[i], messages.length);
      return messages.filter((_, word) => words[word]).map((message) => `${op}: ${message}`);
    });
    if (faults.length) throw new Error(faults.join("\n"));
    for (let i = 0; i < rows; i++) bytes.set(mapped.subarray(i * pitch, i * pitch + row), i * row);
    return bytes.buffer;
  } finally {
    buffer.destroy();
  }
}
