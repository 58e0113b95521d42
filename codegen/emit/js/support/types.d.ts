// What `select` takes and gives.

import type { Dtype, Layout } from "./dispatch/formats.js";

export type { Dtype, Layout };
export type Shape = readonly number[];
export type Extent = [number, number, number];

/** One value for all of an op's inputs, or a field for each. A variadic one may have a list. */
export type PerInput<Shapes, T> = T | { readonly [Name in keyof Shapes]?: T | readonly T[] };

/** What a device can do. A field that is left out has the least that WebGPU allows. */
export interface Device {
  /** If it is set, tuning that was measured on another device is passed over. */
  name?: string;
  vendor?: string;
  kind?: "discrete" | "integrated" | "cpu" | "other";
  features?: readonly ("f16" | "subgroups" | `subgroup_size_${number}`)[];
  subgroup_size?: number;
  min_subgroup_size?: number;
  multiprocessors?: number;
  max_workgroup_memory?: number;
  max_workgroup_threads?: number;
  max_workgroup_size?: Readonly<Extent>;
  max_grid?: Readonly<Extent>;
  max_bindings?: number;
  max_binding_bytes?: number;
  /** Texels on a side of a 3D texture. */
  max_texture_extent?: number;
  max_texture_extent_2d?: number;
}

export interface Options<Shapes> {
  /** row_major by default. */
  layouts?: PerInput<Shapes, Layout>;
  /** Forces a name, a key, or a pattern with `*`. */
  variant?: string;
}

/** One binding of group 0. */
export interface Slot {
  readonly binding: number;
  readonly operand: string;
  readonly dtype: Dtype;
  readonly texture: boolean;
  readonly writable: boolean;
  /** 1 for a buffer, and 2 or 3 for a texture. */
  readonly dimensions: number;
  /** Of a variadic input, counted from the first item that its step binds. */
  readonly item: number;
}

export interface Shader {
  readonly name: string;
  /** 16 hexadecimal digits, as 64 bits do not fit in a number. */
  readonly key: string;
  /** Its entry point is `main`. */
  readonly wgsl: string;
  readonly slots: readonly Slot[];
  /** Of a uniform buffer. There is none if `params_bytes` is 0. */
  readonly params_binding: number;
  readonly params_bytes: number;
  readonly workgroup_bytes: number;
}

export interface Tensor {
  name: string;
  role: "input" | "output" | "scratch" | "prepacked";
  shape: number[];
  dtype: Dtype;
  layout: Layout;
  /** Its own index in the plan, or for a view that of the tensor which it shares. */
  storage: number;
  /** To allocate for a buffer, padding included; 0 for a texture. */
  bytes: number;
  /** The texels of a texture; zeros for a buffer. */
  extent: Extent;
}

/** One dispatch. */
export interface Step {
  shader: Shader;
  /** For each of the shader's slots, an index of the plan's tensors, or null for a missing input. */
  bindings: (number | null)[];
  params: Uint8Array;
  /** The pipeline's overrides, by id. */
  constants: Record<number, number>;
  workgroup: Extent;
  /** Folded, and never empty. */
  grid: Extent;
}

/** Steps that turn an input, mostly a weight, into the form that the variant reads. */
export interface Prepack {
  /** The same input and key give the same result. */
  key: string;
  input: number;
  result: number;
  steps: Step[];
}

/**
 * The faults that an op's steps may report. To learn of them, fill `tensor` with zeros before the
 * steps, and read it back after them: if word i is not zero, then `messages[i]` applies.
 */
export interface Faults {
  op: string;
  tensor: number;
  messages: readonly string[];
}

/** How to run one call: the prepacks that are not at hand, then the steps. */
export interface Plan {
  refusal?: undefined;
  /** Empty for a view, as is the key. */
  variant: string;
  key: string;
  /** The inputs that were given come first, in order. */
  tensors: Tensor[];
  outputs: number[];
  prepacks: Prepack[];
  steps: Step[];
  faults: Faults[];
}

export interface Refused {
  /** Why nothing applies. */
  refusal: string;
}
