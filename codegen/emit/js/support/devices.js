// What a host says of its device, as the rules read it.

import { fail, text } from "./rules.js";

/** What every WebGPU device can do. */
const LEAST_DEVICE = {
  name: "",
  vendor: "other",
  kind: "other",
  features: [],
  subgroup_size: 0,
  min_subgroup_size: 0,
  matrix_sizes: [],
  matrix_shapes: [],
  multiprocessors: 16,
  max_workgroup_memory: 16384,
  max_workgroup_threads: 256,
  max_workgroup_size: [256, 256, 64],
  max_grid: [65535, 65535, 65535],
  max_bindings: 8,
  max_binding_bytes: 134217728,
  max_texture_extent: 2048,
  max_texture_extent_2d: 8192,
};

export function whole(what, value) {
  const exact = typeof value === "bigint" || Number.isInteger(value);
  return exact ? BigInt(value) : fail(`${what} takes whole numbers, not ${text(value)}`);
}

export function deviceOf(given) {
  const device = { backend: "wgpu" };
  for (const [name, least] of Object.entries(LEAST_DEVICE)) {
    const value = given[name] ?? least;
    const listed = Array.isArray(least);
    if (listed !== Array.isArray(value))
      fail(`device.${name} must ${listed ? "" : "not "}be an array`);
    if (typeof least === "string" || name === "features") device[name] = value;
    else
      device[name] = listed
        ? value.map((n) => whole(`device.${name}`, n))
        : whole(`device.${name}`, value);
  }
  // Metal gives each pipeline a thread limit of its own, and skips a dispatch past it with no error.
  if (device.vendor === "apple" && device.max_workgroup_threads > 256n)
    device.max_workgroup_threads = 256n;
  return device;
}
