const LONGEST_SIDE = 1024;

const binomial = [1, 6, 15, 20, 15, 6, 1];
const FILTERS = {
  emboss: { taps: [-2, -1, 0, -1, 1, 1, 0, 1, 2], bias: 0 },
  edges: { taps: [-1, -1, -1, -1, 8, -1, -1, -1, -1], bias: 32 },
  sharpen: { taps: [0, -1, 0, -1, 5, -1, 0, -1, 0], bias: 0 },
  blur: { taps: binomial.flatMap((a) => binomial.map((b) => (a * b) / 4096)), bias: 0 },
};

const element = (id) => document.getElementById(id);
const context = (id) => element(id).getContext("2d", { willReadFrequently: true });

/** A [4, 4, side, side] weight that filters red, green and blue, each by itself. */
function weightOf(taps) {
  const weight = new Float32Array(16 * taps.length);
  for (const channel of [0, 1, 2]) weight.set(taps, (4 * channel + channel) * taps.length);
  return weight;
}

async function filter({ conv2d, webgpu, gpu }, name) {
  const { taps, bias } = FILTERS[name];
  const { width, height } = element("before");
  const side = Math.sqrt(taps.length);

  // A canvas keeps each pixel's channels together, which is channels_last.
  const shapes = { x: [1, 4, height, width], weight: [4, 4, side, side], bias: [4] };
  const attrs = { padding: (side - 1) / 2, activation: "clip", low: 0, high: 255 };
  const plan = conv2d.select(shapes, "f32", attrs, webgpu.describe(gpu), {
    layouts: { x: "channels_last" },
  });
  if (plan.refusal) throw new Error(plan.refusal);

  const results = await webgpu.run(gpu, plan, {
    x: Float32Array.from(context("before").getImageData(0, 0, width, height).data),
    weight: weightOf(taps),
    bias: Float32Array.of(bias, bias, bias, 255),
  });
  const y = new Float32Array(await webgpu.read(gpu, plan.tensors[plan.outputs[0]], results.y));
  for (const resource of Object.values(results)) resource.destroy();

  Object.assign(element("after"), { width, height });
  context("after").putImageData(new ImageData(Uint8ClampedArray.from(y), width), 0, 0);
  element("call").textContent = `conv2d([${shapes.x.join(", ")}], ${side}×${side} ${name})`;
  element("variant").textContent = plan.variant;
  element("key").textContent = plan.key;
  element("grid").textContent = plan.steps.map(({ grid }) => grid.join(" × ")).join(", then ");
  element("device").textContent = `${gpu.adapterInfo.vendor} ${gpu.adapterInfo.architecture}`;
}

async function show(blob) {
  const picture = await createImageBitmap(blob);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((size) => Math.ceil(size * scale));
  Object.assign(element("before"), { width, height });
  context("before").drawImage(picture, 0, 0, width, height);
}

async function start() {
  // Imported here only so that the page can say what is missing. A bundle would import them as usual.
  const [conv2d, webgpu] = await Promise.all([
    import("./kernels/ops/conv2d.js"),
    import("./kernels/webgpu.js"),
  ]).catch(() => {
    throw new Error(
      "The kernels are missing. Export them with the command at the top of index.html.",
    );
  });
  await show(await (await fetch("astronaut.jpg")).blob());
  return { conv2d, webgpu, gpu: await webgpu.requestDevice() };
}

const ready = start();
let queue = Promise.resolve();

/** Filters again after `first`, one update at a time. */
function update(first) {
  queue = queue
    .then(async () => {
      const kernels = await ready;
      await first?.();
      await filter(kernels, element("filter").value);
      element("error").textContent = "";
    })
    .catch((error) => (element("error").textContent = error.message));
}

element("filter").append(...Object.keys(FILTERS).map((name) => new Option(name)));
element("filter").onchange = () => update();
element("file").onchange = ({ target }) => target.files[0] && update(() => show(target.files[0]));
update();
