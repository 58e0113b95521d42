// Old releases of Mesa's software driver end long loops early, and say nothing.

import * as executor from "./executor.js";
import { fail } from "./rules.js";

const TURNS = 1 << 17;
/** The count comes from a buffer, so that no compiler can work the loop out. */
const LONG_LOOP = {
  name: "a trial of long loops",
  key: "loops",
  slots: [{ binding: 0, writable: true }],
  wgsl:
    "@group(0) @binding(0) var<storage, read_write> n: u32; @compute @workgroup_size(1) " +
    `fn main() { let end = n + ${TURNS}; var i = 0u; loop { i++; if i >= end { break; } } n = i; }`,
};

export async function checkLoops(gpu) {
  const { isFallbackAdapter, description } = gpu.adapterInfo ?? {};
  if (!isFallbackAdapter && !/llvmpipe/.test(description)) return;
  const resource = executor.create(gpu, { bytes: 4 });
  const plan = { steps: [{ shader: LONG_LOOP, constants: {}, grid: [1] }] };
  executor.submit(gpu, (encoder) =>
    executor.dispatch(gpu, encoder, plan, [{ step: 0, bindings: [0] }], { resources: [resource] }),
  );
  const reading = executor.readNow(gpu, [{ resource, bytes: 4 }]);
  resource.destroy();
  if (new Uint32Array((await reading)[0])[0] !== TURNS)
    fail("this software driver ends long loops early: use a GPU, or a newer Mesa");
}
