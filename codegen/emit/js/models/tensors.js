// What a page gives a model, checked against the model's ports.

import { ARRAYS } from "./arrays.js";
import { roundUp, usedBytes } from "./executor.js";
import { LAYOUTS } from "./formats.js";
import { fail, texels, text } from "./rules.js";

export const arrayType = (dtype) =>
  globalThis[ARRAYS[dtype]] ?? fail(`${dtype} needs ${ARRAYS[dtype]}, which this browser lacks`);

const kindOf = (value) => value?.constructor?.name ?? value;

/** A port or a stored tensor at a shape, with what `create` and `readBack` need of it. */
export function sized({ name, dtype, layout = "row_major" }, shape) {
  const { dimensions } = LAYOUTS[layout];
  const extent = dimensions > 1 && texels(shape.map(BigInt), layout).map(Number);
  const tensor = { name, dtype, layout, shape, dimensions, extent };
  return { ...tensor, bytes: usedBytes(tensor) };
}

/** The field of `given` for each port. */
export function fieldsOf(what, given, ports) {
  const names = ports.map(({ name }) => name);
  if (!given || typeof given !== "object") fail(`give the ${what}s as an object: ${text(names)}`);
  for (const name of Object.keys(given))
    if (!names.includes(name)) fail(`there is no ${what} \`${name}\`: use ${text(names)}`);
  return names.map((name) => (Object.hasOwn(given, name) ? given[name] : undefined));
}

/** A shape that is fixed may be left out. */
export function shapeOf(port, shape = port.shape) {
  if (Array.isArray(shape) && shape.every((size) => Number.isSafeInteger(size) && size >= 0))
    return [...shape];
  fail(`\`${port.name}\` needs a \`shape\` of whole numbers, not ${text(shape)}`);
}

export function checkBuffer({ name, bytes }, buffer, usage) {
  const size = roundUp(bytes, 4);
  if (buffer instanceof GPUBuffer && buffer.size >= size && buffer.usage & GPUBufferUsage[usage])
    return buffer;
  fail(`\`${name}\` needs a GPUBuffer with ${usage} usage and ${size} bytes or more`);
}

/** A copy, so that the page may use its array again at once. Integers are narrowed if they fit. */
function elementsOf({ name, dtype, shape, bytes }, data) {
  const Type = arrayType(dtype);
  const isReal = dtype.includes("f");
  const isPlain = Array.isArray(data) && dtype !== "bf16";
  if (!(isPlain || data instanceof Type || (!isReal && /int\d/i.test(kindOf(data)))))
    fail(`\`${name}\` is ${dtype}, so its \`data\` must be ${Type.name}, not ${kindOf(data)}`);
  const count = bytes / Type.BYTES_PER_ELEMENT;
  if (data.length !== count)
    fail(`\`${name}\` of shape ${text(shape)} has ${count} elements, not ${data.length}`);
  if (data instanceof Type && dtype !== "bool") return data.slice();
  const copy = new Type(count);
  for (let i = 0; i < count; i++) {
    const item = data[i];
    copy[i] = Number(item);
    const fits = isReal ? typeof item === "number" : copy[i] == item;
    if (!fits || (dtype === "bool" && item > 1))
      fail(`element ${i} of \`${name}\` is ${item}, which ${dtype} cannot hold`);
  }
  return copy;
}

export function tensorOf(port, given) {
  if (!given?.data) fail(`\`${port.name}\` must be {data, shape}, not ${kindOf(given)}`);
  const tensor = sized(port, shapeOf(port, given.shape));
  if (!(given.data instanceof GPUBuffer))
    return { ...tensor, data: elementsOf(tensor, given.data) };
  if (port.readByHost || tensor.extent) fail(`\`${port.name}\` must be an array, not a GPUBuffer`);
  return { ...tensor, data: checkBuffer(tensor, given.data, "COPY_SRC") };
}

function scalarOf({ name, dtype }, given) {
  const isReal = dtype === "f32";
  if (isReal ? typeof given === "number" : Number.isSafeInteger(given)) return given;
  fail(`the scalar \`${name}\` must be a ${isReal ? "" : "whole "}number, not ${text(given)}`);
}

function numbersIn({ dtype, data }) {
  if (dtype !== "bf16") return data;
  return new Float32Array(Uint32Array.from(data, (bits) => bits << 16).buffer);
}

/** A run's `tensors`, and what the planner is `fed`. With `bare`, shapes serve for tensors. */
export function feedsOf({ inputs, scalars }, given, bare) {
  const fields = fieldsOf("input", given, [...inputs, ...scalars]);
  const tensors = inputs.map((port, i) => {
    const field = fields[i];
    if (!bare || port.readByHost) return tensorOf(port, field);
    return { shape: shapeOf(port, field?.shape ?? field) };
  });
  const fed = [
    ...inputs.map((port, i) => (port.readByHost ? numbersIn(tensors[i]) : null)),
    ...scalars.map((port, i) => scalarOf(port, fields[inputs.length + i])),
  ];
  return { tensors, fed };
}

/** For each output "host", "gpu" or the page's own buffer. */
export function placesOf({ outputs }, given, usual) {
  const all = typeof given === "string";
  const places = all ? outputs.map(() => given) : fieldsOf("output", given ?? {}, outputs);
  return places.map((place = usual) =>
    place === "host" || place === "gpu" || place instanceof GPUBuffer
      ? place
      : fail(`an output goes to "host", "gpu" or a GPUBuffer, not to ${place}`),
  );
}
