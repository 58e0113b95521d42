// What tsc must accept, and refuse, of the models in test_compile_js.py.

import { load, methods, requestDevice } from "./cases/model.js";
import { load as loadTable } from "./fixed/table.js";
import { load as loadHalves } from "./halves/model.js";
const gpu = await requestDevice(), encoder = gpu.createCommandEncoder();
const x = { data: new Float32Array(16), shape: [1, 1, 16] };
const model = await load(gpu, fetch("w"), {
  onProgress: ({ loaded, total }) => loaded / total,
  shapes: { sequence: [{ x: [1, 1, 16], skip: 0, gain: 1 }] },
});
const { y, positive } = await model.run("sequence", { x, skip: 0, gain: 1 });
const host: [Float32Array, Uint8Array, "bool"] = [y.data, positive.data, positive.dtype];
const { map, mean } = await model.run("image", { x: y }, { outputs: { map: "gpu" } });
const mixed: [GPUBuffer, Float32Array] = [map.data, mean.data];
const encoded = model.encode(encoder, "image", { x: map }, { outputs: { mean: "host" } });
const later: [GPUBuffer, Float32Array] = [
  encoded.outputs.map.data, (await encoded.finish()).mean.data,
];
await model.run("decode", { x: { data: [1] }, position: { data: BigInt64Array.of(1n) } });
await model.setState("memory", await model.getState("memory"));
const table = await loadTable(gpu);
(await table.run({ ["__proto__"]: { data: [1, 2, 3] } }))['*/ "`${x}\\\n'].data[0];
await (await loadHalves(gpu)).run({ x: { data: new Float16Array(1), shape: [1] } });
methods.image.inputs[0].shape;
// @ts-expect-error: a host output is there only after `finish`
encoded.outputs.mean;
// @ts-expect-error: there are several methods
await model.run({ x });
// @ts-expect-error: a missing scalar
await model.run("sequence", { x, skip: 0 });
// @ts-expect-error: a dynamic shape
await model.run("image", { x: { data: x.data } });
// @ts-expect-error: floats for integers
await model.run("lookup", { ids: x });
// @ts-expect-error: another method's output
(await model.run("image", { x })).y;
// @ts-expect-error: a misspelt state
await model.getState("key");
