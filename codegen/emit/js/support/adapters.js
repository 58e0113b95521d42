// Opening a WebGPU device, and describing one to the rules.

const FEATURES = { f16: "shader-f16", subgroups: "subgroups" };
const LIMITS = [
  "maxBufferSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupSizeY",
  "maxComputeWorkgroupSizeZ",
  "maxComputeWorkgroupStorageSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxTextureDimension2D",
  "maxTextureDimension3D",
];
const VENDORS = [
  "amd",
  "apple",
  "arm",
  "google",
  "imagination",
  "intel",
  "mesa",
  "nvidia",
  "qualcomm",
];

export async function requestDevice(options) {
  const adapter = await globalThis.navigator?.gpu?.requestAdapter(options);
  if (!adapter)
    throw new Error("There is no WebGPU here. It needs a recent browser, and https or localhost.");
  return adapter.requestDevice({
    requiredFeatures: Object.values(FEATURES).filter((name) => adapter.features.has(name)),
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  });
}

export function describe(gpu) {
  const { limits, adapterInfo: info = {} } = gpu;
  const features = Object.keys(FEATURES).filter((name) => gpu.features.has(FEATURES[name]));
  const lanes = features.includes("subgroups");
  // WebGPU cannot ask for a size of subgroup, so the adapter must have no other.
  if (lanes && info.subgroupMinSize && info.subgroupMinSize === info.subgroupMaxSize)
    features.push(`subgroup_size_${info.subgroupMinSize}`);
  const bindingBytes = Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize);
  return {
    vendor: VENDORS.includes(info.vendor) ? info.vendor : "other",
    kind: info.isFallbackAdapter ? "cpu" : "other",
    features,
    subgroup_size: lanes ? (info.subgroupMaxSize ?? 128) : 0,
    min_subgroup_size: lanes ? (info.subgroupMinSize ?? 4) : 0,
    multiprocessors: info.isFallbackAdapter ? 4 : 16, // browsers do not tell
    max_workgroup_memory: limits.maxComputeWorkgroupStorageSize,
    // A browser that hides the vendor may be on Metal, where only 256 threads are sure to run.
    max_workgroup_threads: Math.min(
      limits.maxComputeInvocationsPerWorkgroup,
      info.vendor ? Infinity : 256,
    ),
    max_workgroup_size: [..."XYZ"].map((side) => limits[`maxComputeWorkgroupSize${side}`]),
    max_grid: Array(3).fill(limits.maxComputeWorkgroupsPerDimension),
    max_bindings: limits.maxStorageBuffersPerShaderStage,
    max_binding_bytes: bindingBytes - (bindingBytes % 16),
    max_texture_extent: limits.maxTextureDimension3D,
    max_texture_extent_2d: limits.maxTextureDimension2D,
  };
}
