// Reads calls as a JavaScript value on stdin, and prints each plan as a line of JSON.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const kernels = await import(pathToFileURL(process.argv[2]));
// Python writes Infinity and NaN, which JSON.parse refuses.
const { devices, calls } = new Function(`return ${readFileSync(0, "utf8")}`)();

function show(plan) {
  if (plan.refusal) return plan;
  const tensor = (index) => {
    const t = plan.tensors[index];
    return t ? [plan.tensors[t.storage].name, t.shape, t.dtype, t.layout, t.bytes, t.extent] : null;
  };
  const step = ({ shader, grid, workgroup, params, constants, bindings }) => ({
    shader: shader.name,
    key: shader.key,
    grid,
    workgroup,
    params: Buffer.from(params).toString("hex"),
    constants: Object.entries(constants).map(([id, value]) => [
      Number(id),
      Buffer.from(Float64Array.of(value).buffer).toString("hex"),
    ]),
    bindings: bindings.map(tensor),
  });
  const { variant, key, outputs, steps, prepacks } = plan;
  return {
    variant,
    key,
    outputs: outputs.map(tensor),
    steps: steps.map(step),
    prepacks: prepacks.map((p) => p.steps.map(step)),
  };
}

for (const { op, shapes, dtypes, attrs, device, options } of calls) {
  console.log(
    JSON.stringify(show(kernels[op].select(shapes, dtypes, attrs, devices[device], options))),
  );
}
