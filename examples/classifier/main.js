const SHORTER_SIDE = 224;
const LONGEST_SIDE = 448;
const SHOWN_CLASSES = 5;

const element = (id) => document.getElementById(id);
const show = (id, text) => (element(id).textContent = text);

function onProgress({ loaded, total }) {
  element("download").value = loaded / total;
  show("weights", `${(loaded / 1e6).toFixed(1)} MB`);
}

async function start() {
  // Imported here only so that the page can say what is missing. A bundle would import it as usual.
  const { load, requestDevice } = await import("./model/resnet.js").catch(() => {
    throw new Error("The model is missing. Build it with the command at the top of index.html.");
  });
  const settings = await (await fetch("model/settings.json")).json();
  offer(settings.samples);
  const gpu = await requestDevice();
  show("device", `${gpu.adapterInfo.vendor} ${gpu.adapterInfo.architecture}`.trim() || "WebGPU");
  const shapes = { run: { images: [1, 3, SHORTER_SIDE, SHORTER_SIDE] } };
  const model = await load(gpu, "model/resnet.safetensors", { onProgress, shapes });
  return { model, settings };
}

function offer(samples) {
  for (const [title, file] of Object.entries(samples)) {
    const button = document.createElement("button");
    const image = Object.assign(new Image(), { src: `model/${file}`, alt: title, title });
    button.onclick = () => classify(image);
    button.append(image);
    element("samples").append(button);
    element("samples").hidden = false;
  }
}

/** The whole picture as [1, 3, H, W]. The model takes any size, so nothing is cropped. */
function tensorOf(picture, { mean, std }) {
  const scale = SHORTER_SIDE / Math.min(picture.width, picture.height);
  const [width, height] = [picture.width, picture.height].map((side) =>
    Math.min(32 * Math.round((side * scale) / 32), LONGEST_SIDE),
  );
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  const pixels = context.getImageData(0, 0, width, height).data;
  const area = width * height;
  const data = new Float32Array(3 * area);
  for (let c = 0; c < 3; c++)
    for (let i = 0; i < area; i++)
      data[c * area + i] = (pixels[4 * i + c] / 255 - mean[c]) / std[c];
  return { data, shape: [1, 3, height, width] };
}

function draw(picture) {
  const scale = Math.min(1, 1024 / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * scale));
  const canvas = Object.assign(element("picture"), { width, height, hidden: false });
  canvas.getContext("2d").drawImage(picture, 0, 0, width, height);
}

function rowsOf(logits, names) {
  const most = Math.max(...logits);
  const odds = Array.from(logits, (logit) => Math.exp(logit - most));
  const total = odds.reduce((sum, each) => sum + each);
  const best = [...odds.keys()].sort((a, b) => odds[b] - odds[a]).slice(0, SHOWN_CLASSES);
  return best.map((index) => {
    const row = element("row").content.firstElementChild.cloneNode(true);
    const [name, percent, bar] = row.children;
    name.textContent = names[index]?.split(",")[0] ?? `class ${index}`;
    percent.value = bar.value = odds[index] / total;
    percent.textContent = `${(100 * bar.value).toFixed(1)}%`;
    return row;
  });
}

function report(error) {
  show("status", "");
  show("error", error.message);
}

let latest;

async function classify(source) {
  const mine = (latest = Symbol());
  try {
    const picture = await createImageBitmap(source).catch(() => {
      throw new Error("That is not a picture which this browser can open.");
    });
    if (mine !== latest) return;
    draw(picture);
    show("error", "");
    element("classes").replaceChildren();
    const { model, settings } = await ready;
    show("status", "Looking…");
    const images = tensorOf(picture, settings);
    await model.prepare({ images }); // `run` would do this too, but its time is shown
    const before = performance.now();
    const { logits } = await model.run({ images });
    if (mine !== latest) return;
    show("time", `${(performance.now() - before).toFixed(0)} ms`);
    show("shape", images.shape.join(" × "));
    show("status", `The likeliest of ${logits.data.length.toLocaleString("en")} classes`);
    element("classes").replaceChildren(...rowsOf(logits.data, settings.names));
  } catch (error) {
    if (mine === latest) report(error);
  }
}

const ready = start();
ready
  .then(() => latest || show("status", "The model is ready. Give it a picture."), report)
  .then(() => (element("download").hidden = true));

const take = ({ files: [file] }) => file && classify(file);
element("file").onchange = ({ target }) => (take(target), (target.value = ""));
document.onpaste = (event) => take(event.clipboardData);
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dragging"));
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!take(event.dataTransfer)) report(new Error("Drop a picture's file."));
};
