// The page's side of compiled_page.py.

const AsyncFunction = (async () => {}).constructor;

function mapped(value, convert) {
  if (Array.isArray(value)) return value.map(convert);
  if (!value || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, convert(item)]));
}

function received(value) {
  if (!value?.$type) return mapped(value, received);
  const { buffer } = Uint8Array.from(atob(value.bytes), (c) => c.charCodeAt(0));
  return { data: new globalThis[value.$type](buffer), shape: value.shape };
}

function sent(value) {
  if (!ArrayBuffer.isView(value?.data)) return mapped(value, sent);
  const { data, shape, dtype } = value;
  const text = Array.from(new Uint8Array(data.buffer), (byte) => String.fromCharCode(byte));
  return { $type: data.constructor.name, bytes: btoa(text.join("")), shape, dtype };
}

/** What WebGPU or a promise reported with nobody listening. */
const unheard = [];
addEventListener("unhandledrejection", ({ reason }) => unheard.push(reason.message));

/** A device with WebGPU's default limits and no feature. `live` has the memory that it holds. */
async function openDevice() {
  const gpu = await (await navigator.gpu.requestAdapter()).requestDevice();
  gpu.onuncapturederror = ({ error }) => unheard.push(error.message);
  gpu.live = new Set();
  for (const name of ["createBuffer", "createTexture"]) {
    const create = gpu[name].bind(gpu);
    gpu[name] = (descriptor) => {
      const resource = create(descriptor);
      const destroy = resource.destroy.bind(resource);
      resource.destroy = () => destroy(gpu.live.delete(resource));
      // The placeholders for absent operands have no label, and last as long as the device.
      if (descriptor.label || descriptor.size > 16) gpu.live.add(resource);
      return resource;
    };
  }
  return gpu;
}

const gpu = await openDevice();

const helpers = {
  gpu,
  openDevice,

  /** The message that `work` fails with. */
  failure: async (work) => {
    try {
      await work();
    } catch (error) {
      return error.message;
    }
  },

  /** The arguments of each call of a method while `work` runs. `stand` may stand in for it. */
  async calls(owner, name, work, stand = (real, ...args) => real(...args)) {
    const [real, seen] = [owner[name], []];
    owner[name] = (...args) => (seen.push(args), stand(real.bind(owner), ...args));
    try {
      await work();
    } finally {
      owner[name] = real;
    }
    return seen;
  },

  toGpu({ data, shape }) {
    const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const buffer = gpu.createBuffer({ size: data.byteLength, usage });
    gpu.queue.writeBuffer(buffer, 0, data);
    return { data: buffer, shape };
  },

  /** Reads a tensor of f32, and destroys its buffer. */
  async toHost({ data, shape, dtype }) {
    const size = shape.reduce((total, side) => total * side, 4);
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const [buffer, encoder] = [gpu.createBuffer({ size, usage }), gpu.createCommandEncoder()];
    encoder.copyBufferToBuffer(data, 0, buffer, 0, size);
    gpu.queue.submit([encoder.finish()]);
    await buffer.mapAsync(GPUMapMode.READ);
    const floats = new Float32Array(buffer.getMappedRange().slice());
    for (const each of [buffer, data]) each.destroy();
    return { data: floats, shape, dtype };
  },
};

export async function evaluate(body, values) {
  const names = { ...helpers, ...received(values) };
  const result = await AsyncFunction(...Object.keys(names), body)(...Object.values(names));
  await gpu.queue.onSubmittedWorkDone();
  if (unheard.length) throw new Error(`nobody heard: ${unheard.splice(0).join("\n")}`);
  return sent(result);
}
