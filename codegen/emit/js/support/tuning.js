// Letting a baked tuning table overrule the choice that the scores make.

import { prepare, ruledOut } from "./choice.js";
import { attempt } from "./rules.js";

/** Without the operands of a fused program. */
const ownInputs = ({ op, inputs }) => inputs.filter((_, i) => !op.inputs[i].internal);

/** The layout, the dtypes and ranks, and the attrs that are not floats. */
function familyOf(call, layout) {
  const { op, env } = call;
  const kinds = ownInputs(call).flatMap((forms, i) =>
    forms.map((f) => `${op.inputs[i].name}:${f.dtype}:${f.shape.length}`),
  );
  const spelt = (item) => (typeof item === "boolean" ? Number(item) : item);
  const attrs = op.attrs
    .filter(({ type, internal }) => type !== "f32" && !internal)
    .map(({ name }) => [env[name]].flat().map(spelt).join());
  return [layout, ...kinds, ...attrs].join(" ");
}

/** 0 for the same sizes, and Infinity where any is over 1.5 times its counterpart. */
function distance(sizes, tuned) {
  let total = 0;
  for (const [i, size] of sizes.entries()) {
    const [low, high] = size < tuned[i] ? [size, tuned[i]] : [tuned[i], size];
    if (2n * high > 3n * low) return Infinity;
    if (low !== high) total += 1 + Number((256n * (high - low)) / low);
  }
  return total;
}

export function tuned(call, choice, among = call.op.variants) {
  const { op, device } = call;
  if (!op.tuning.length) return choice;
  const family = familyOf(call, choice.variant.layout);
  const sizes = ownInputs(call).flatMap((forms) => forms.flatMap((form) => form.shape));
  let [nearest, least] = [null, Infinity];
  for (const entry of op.tuning) {
    if (entry.family !== family || (device.name && device.name !== entry.device)) continue;
    const gap = distance(sizes, entry.sizes);
    // Where the default differs, as on an aligned size, the winner has not beaten it.
    if (gap < least && (gap === 0 || entry.default === choice.variant.name))
      [nearest, least] = [entry, gap];
  }
  const winner = among.find(({ name }) => name === nearest?.variant);
  if (!winner || ruledOut(call, winner)) return choice;
  return attempt(
    () => prepare(call, winner, nearest.workgroups),
    () => choice,
  );
}
