// What a device must have to run a model rightly.

import { OPS } from "./description.js";
import { fail } from "./rules.js";

export function checkFeatures(gpu) {
  if (!gpu?.queue) fail("`load` takes a GPUDevice first, such as `requestDevice` gives");
  const needsF16 = ({ variants }) =>
    variants.length && variants.every(({ features }) => features?.includes("f16"));
  if (!gpu.features.has("shader-f16") && OPS.some(needsF16))
    fail("the device lacks `shader-f16`: request that feature, or compile the model in f32");
}
