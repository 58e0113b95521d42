// Resources, pipelines, dispatches and read-back on WebGPU, for one op's plan or a whole model's.

import { DTYPES, LAYOUTS } from "./formats.js";

const MOST_PIPELINES = 1024;
const LOSS_WAIT_MS = 2000;
const PARAMS_ALIGNMENT = 256;
const ERROR_FILTERS = ["validation", "out-of-memory", "internal"];

const caches = new WeakMap();

export const ignore = () => {};
export const product = (sizes) => sizes.reduce((total, size) => total * size, 1);
export const roundUp = (size, unit) => Math.ceil(size / unit) * unit;
export const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
export const isTexture = (resource) => resource instanceof GPUTexture;

/** The bytes that hold a tensor's elements, less a buffer's padding. */
export function usedBytes({ dtype, layout, shape, extent }) {
  if (LAYOUTS[layout].dimensions > 1) return product(extent) * DTYPES[dtype].texel_bytes;
  return product(shape) * DTYPES[dtype].bytes;
}

/** A map's value, which is made at its first use. Past `most` keys, the least recent one goes. */
export function cached(map, key, make, most = Infinity) {
  const value = map.get(key) ?? make();
  map.delete(key);
  map.set(key, value);
  if (map.size > most) map.delete(map.keys().next().value);
  return value;
}

function cacheOf(gpu) {
  if (!caches.has(gpu)) {
    const cache = { shaders: new Map(), pipelines: new Map(), placeholders: new Map() };
    gpu.lost.then((info) => (cache.lost = info));
    caches.set(gpu, cache);
  }
  return caches.get(gpu);
}

export function checkNotLost(gpu) {
  const { lost } = cacheOf(gpu);
  if (lost) throw new Error(`the GPU device was lost (${lost.message}): open a new one`);
}

/** A loss makes pending calls fail in words of their own, a moment before it is announced. */
export const unlessLost = (gpu, promise) =>
  promise.catch(async (error) => {
    await Promise.race([gpu.lost, new Promise((resolve) => setTimeout(resolve, LOSS_WAIT_MS))]);
    checkNotLost(gpu);
    throw error;
  });

/**
 * WebGPU reports errors on the side and carries on with zeros. This gives the result of `work`, and
 * a promise that is rejected with the first such error.
 */
export function watched(gpu, work) {
  ERROR_FILTERS.forEach((filter) => gpu.pushErrorScope(filter));
  let result, verdict;
  try {
    result = work();
  } finally {
    const errors = Promise.all(ERROR_FILTERS.map(() => gpu.popErrorScope()));
    verdict = unlessLost(gpu, errors).then(([internal, memory, validation]) => {
      checkNotLost(gpu);
      if (memory) throw new Error(`the GPU is out of memory: ${memory.message}`);
      if (internal || validation) throw new Error((internal ?? validation).message);
    });
    verdict.catch(ignore);
  }
  return [result, verdict];
}

export async function checked(gpu, work) {
  const [result, verdict] = watched(gpu, work);
  await verdict;
  return result;
}

/** A buffer of `bytes`, or a texture of `extent` if it has more than one dimension. */
export function create(gpu, { name: label, bytes, dtype, extent, dimensions = 1 }) {
  if (dimensions === 1) {
    const most = gpu.limits.maxBufferSize;
    if (bytes > most)
      throw new Error(
        `\`${label}\` takes ${bytes} bytes, past the device's maxBufferSize of ${most}`,
      );
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const size = roundUp(bytes || 1, 16);
    return gpu.createBuffer({ label, size, usage: STORAGE | COPY_SRC | COPY_DST });
  }
  const { TEXTURE_BINDING, STORAGE_BINDING, COPY_SRC, COPY_DST } = GPUTextureUsage;
  return gpu.createTexture({
    label,
    size: extent.map((side) => side || 1),
    usage: TEXTURE_BINDING | STORAGE_BINDING | COPY_SRC | COPY_DST,
    dimension: `${dimensions}d`,
    format: DTYPES[dtype].webgpu_format,
  });
}

export const createParams = (gpu, size) =>
  gpu.createBuffer({ size, usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST });

/** Queues a write to a part of a buffer, or to all of a texture. It comes before the next submit. */
export function write({ queue }, resource, data, offset = 0) {
  const bytes = bytesOf(data);
  if (!bytes.length) return;
  if (isTexture(resource)) {
    const { width, height, depthOrArrayLayers: depth } = resource;
    const layout = { bytesPerRow: bytes.length / height / depth, rowsPerImage: height };
    return queue.writeTexture({ texture: resource }, bytes, layout, [width, height, depth]);
  }
  const whole = bytes.length - (bytes.length % 4);
  queue.writeBuffer(resource, offset, bytes, 0, whole);
  if (whole === bytes.length) return;
  const rest = new Uint8Array(4);
  rest.set(bytes.subarray(whole));
  queue.writeBuffer(resource, offset + whole, rest);
}

/** Submits what `work` encodes, and gives its result. */
export function submit(gpu, work) {
  const encoder = gpu.createCommandEncoder();
  const result = work(encoder);
  gpu.queue.submit([encoder.finish()]);
  return result;
}

function slotLayout({ texture, writable, dtype, dimensions }) {
  if (!texture) return { buffer: { type: writable ? "storage" : "read-only-storage" } };
  const { webgpu_format: format, sample_type: sampleType } = DTYPES[dtype];
  const viewDimension = `${dimensions}d`;
  if (writable) return { storageTexture: { access: "write-only", format, viewDimension } };
  return { texture: { sampleType, viewDimension } };
}

/** The layout is explicit, since `auto` leaves out the bindings that a shader does not use. */
function compiled(gpu, shader) {
  return cached(cacheOf(gpu).shaders, shader.key, () => {
    const entries = shader.slots.map((slot) => ({ binding: slot.binding, ...slotLayout(slot) }));
    const buffer = { type: "uniform", hasDynamicOffset: true };
    if (shader.params_bytes) entries.push({ binding: shader.params_binding, buffer });
    const group = gpu.createBindGroupLayout({
      entries: entries.map((entry) => ({ ...entry, visibility: GPUShaderStage.COMPUTE })),
    });
    const module = gpu.createShaderModule({ label: shader.name, code: shader.wgsl });
    return { group, module, layout: gpu.createPipelineLayout({ bindGroupLayouts: [group] }) };
  });
}

/** A step's entry in the cache, which gets its `pipeline` once that is built. */
function pipelineEntry(gpu, { shader, constants }) {
  const values = Object.values(constants).map((value) => (Object.is(value, -0) ? "-0" : value));
  const describe = () => {
    const { module, layout } = compiled(gpu, shader);
    const compute = { module, entryPoint: "main", constants };
    return { descriptor: { label: shader.name, layout, compute } };
  };
  return cached(cacheOf(gpu).pipelines, `${shader.key} ${values}`, describe, MOST_PIPELINES);
}

function pipelineOf(gpu, step) {
  const entry = pipelineEntry(gpu, step);
  return (entry.pipeline ??= gpu.createComputePipeline(entry.descriptor));
}

/** Builds the pipelines that the steps lack, all at once and off this thread. */
export async function buildPipelines(gpu, steps) {
  const build = async (entry) => {
    try {
      entry.pipeline ??= await (entry.building ??= gpu.createComputePipelineAsync(
        entry.descriptor,
      ));
    } catch (cause) {
      entry.building = null;
      throw new Error(`cannot build ${entry.descriptor.label}: ${cause.message}`, { cause });
    }
  };
  const [built, verdict] = watched(gpu, () =>
    Promise.all(steps.map((step) => build(pipelineEntry(gpu, step)))),
  );
  built.catch(ignore);
  await verdict; // which says more, if a shader does not compile
  await built.finally(() => checkNotLost(gpu));
}

/** The params of all the steps, as one uniform buffer holds them. */
export function packParams(steps) {
  let size = 0;
  const offsets = steps.map(({ params }) => {
    const offset = size;
    size += roundUp(params.length, PARAMS_ALIGNMENT);
    return offset;
  });
  const params = new Uint8Array(size);
  steps.forEach((step, i) => params.set(step.params, offsets[i]));
  return { params, offsets };
}

/** What stands in for an absent operand. No dispatch may bind a writable one twice. */
function placeholder(gpu, { binding, writable, dtype, dimensions }) {
  const make = () => create(gpu, { bytes: 16, extent: [1, 1, 1], dtype, dimensions });
  return cached(cacheOf(gpu).placeholders, `${writable && binding} ${dtype} ${dimensions}`, make);
}

function bindGroup(gpu, shader, bindings, { resources, sizes, params }) {
  const most = gpu.limits.maxStorageBufferBindingSize;
  const entries = shader.slots.map((slot, i) => {
    const index = bindings[i] ?? -1;
    const bound = index < 0 ? placeholder(gpu, slot) : resources[index];
    const resource = slot.texture
      ? bound.createView()
      : { buffer: bound, size: sizes?.[index] ?? Math.min(bound.size, most - (most % 16)) };
    return { binding: slot.binding, resource };
  });
  const resource = { buffer: params, size: roundUp(shader.params_bytes, 16) };
  if (shader.params_bytes) entries.push({ binding: shader.params_binding, resource });
  return gpu.createBindGroup({ layout: compiled(gpu, shader).group, entries });
}

/**
 * Encodes commands as one pass. Each names one of the `steps`, and indices in `bound.resources`.
 * `groups` keeps their bind groups, for as long as the resources stay the same.
 */
export function dispatch(gpu, encoder, { steps, offsets }, commands, bound, groups = []) {
  const pipelines = [];
  const pass = encoder.beginComputePass();
  commands.forEach(({ step, bindings }, i) => {
    const { shader, grid } = steps[step];
    if (!grid[0]) return;
    if (groups[i]?.shader !== shader)
      groups[i] = { shader, group: bindGroup(gpu, shader, bindings, bound) };
    pass.setPipeline((pipelines[step] ??= pipelineOf(gpu, steps[step])));
    pass.setBindGroup(0, groups[i].group, shader.params_bytes ? [offsets[step]] : []);
    pass.dispatchWorkgroups(...grid);
  });
  pass.end();
}

/** Encodes a copy for the host. The rows of a texture lie 256 bytes apart, and a buffer is one row. */
function stage(gpu, encoder, { resource, bytes, extent }) {
  const texture = bytes && isTexture(resource);
  const rows = texture ? extent[1] * extent[2] : 1;
  const row = bytes / rows;
  const pitch = roundUp(row, texture ? 256 : 4);
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const buffer = gpu.createBuffer({ size: rows * pitch, usage });
  if (texture) {
    const target = { buffer, bytesPerRow: pitch, rowsPerImage: extent[1] };
    encoder.copyTextureToBuffer({ texture: resource }, target, extent);
  } else if (bytes) encoder.copyBufferToBuffer(resource, 0, buffer, 0, pitch);
  return { buffer, rows, row, pitch };
}

async function collect({ buffer, rows, row, pitch }) {
  await buffer.mapAsync(GPUMapMode.READ);
  const mapped = new Uint8Array(buffer.getMappedRange());
  const bytes = new Uint8Array(rows * row);
  for (let i = 0; i < rows; i++) bytes.set(mapped.subarray(i * pitch, i * pitch + row), i * row);
  return bytes.buffer;
}

/**
 * Encodes the reading of `parts`, and the reading and clearing of fault flags. Once the encoder is
 * submitted, the function that this gives waits for its `verdict`, and then for each part's bytes.
 */
export function readBack(gpu, encoder, parts, faults = []) {
  // Commands that never ran leave zeros, so a word that is not zero travels with the results.
  const receipt = create(gpu, { bytes: 4 });
  write(gpu, receipt, Uint32Array.of(1));
  const flags = faults.map(({ resource }) => ({ resource, bytes: resource.size }));
  const staged = [{ resource: receipt, bytes: 4 }, ...flags, ...parts].map((part) =>
    stage(gpu, encoder, part),
  );
  for (const { resource } of faults) encoder.clearBuffer(resource);
  return async (verdict) => {
    try {
      const reading = Promise.all(staged.map(collect));
      reading.catch(ignore);
      await verdict;
      const [received, ...results] = await unlessLost(gpu, reading);
      if (!new Uint32Array(received)[0])
        throw new Error("the commands never ran: their encoder is invalid, or was not submitted");
      const reported = faults.flatMap(({ op, messages }) => {
        const words = new Uint32Array(results.shift());
        return messages.filter((_, word) => words[word]).map((message) => `${op}: ${message}`);
      });
      if (reported.length) throw new Error(reported.join("\n"));
      return results;
    } finally {
      receipt.destroy();
      for (const { buffer } of staged) buffer.destroy();
    }
  };
}

/** Reads at once, in a submit of its own. */
export function readNow(gpu, parts, faults) {
  const encode = (encoder) => readBack(gpu, encoder, parts, faults);
  const [receive, verdict] = watched(gpu, () => submit(gpu, encode));
  return receive(verdict);
}
