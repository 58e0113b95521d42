import type { Device, Plan, Refused, Tensor } from "./types.js";

export type Resource = GPUBuffer | GPUTexture;

/** Opens a device with every feature and limit of the adapter that kernels can use. */
export function requestDevice(options?: GPURequestAdapterOptions): Promise<GPUDevice>;

/** What `select` needs to know of a device. */
export function describe(gpu: GPUDevice): Device;

/** A buffer or texture for a tensor, holding `data`, which is in the tensor's layout. */
export function allocate(gpu: GPUDevice, tensor: Tensor, data?: ArrayBufferView): Resource;

/**
 * Submits a plan, and gives its outputs and prepacked tensors by name. They are the caller's.
 *
 * `given` has every input by name, as a resource or as data to upload. It may have any other tensor
 * too: an output to fill, or a prepacked one from an earlier run, whose steps are then skipped.
 */
export function run(
  gpu: GPUDevice,
  plan: Plan | Refused,
  given: Record<string, Resource | ArrayBufferView>,
): Promise<Record<string, Resource>>;

/** A tensor's bytes, in its layout. */
export function read(gpu: GPUDevice, tensor: Tensor, resource: Resource): Promise<ArrayBuffer>;
