export type Shape = readonly number[];

/** Integers of any width, which are narrowed if they fit. */
export type Integers =
  | Int8Array
  | Uint8Array
  | Uint8ClampedArray
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | readonly (number | bigint | boolean)[];

/** Elements in row-major order. A buffer holds them from its start, and needs COPY_SRC usage. */
export interface Input<Data> {
  data: Data | GPUBuffer;
  shape: Shape;
}

/** A tensor whose shape never changes, and so may be left out. */
export interface FixedInput<Data> {
  data: Data | GPUBuffer;
  shape?: Shape;
}

export interface Output<Data, Dtype extends string = string> {
  data: Data;
  shape: number[];
  dtype: Dtype;
}

/** Where an output goes: to a typed array, to a new buffer, or to yours, which needs COPY_DST. */
export type Place = "host" | "gpu" | GPUBuffer;

export type Method = keyof Methods;
export type Inputs<M extends Method> = Methods[M]["inputs"];
export type Outputs<M extends Method> = Methods[M]["outputs"];

/** A run's inputs, in which a shape may stand for a tensor whose elements decide no shape. */
export type Shapes<M extends Method> = {
  [Name in keyof Inputs<M>]?: Inputs<M>[Name] extends number ? number : Shape | Inputs<M>[Name];
};

/** One place for all the outputs, or a place for some by name. */
export type Places<M extends Method> = "host" | "gpu" | { [Name in keyof Outputs<M>]?: Place };

type PlaceOf<P, Name, Usual> = P extends string ? P : Name extends keyof P ? P[Name] : Usual;
type At<T, P> = P extends "host" ? T : Omit<T, "data"> & { data: GPUBuffer };

export type Results<M extends Method, P, Usual> = {
  [Name in keyof Outputs<M>]: At<Outputs<M>[Name], PlaceOf<P, Name, Usual>>;
};

export interface Encoded<R> {
  /** The outputs that stay on the GPU, for later commands of the same encoder. */
  outputs: { [Name in keyof R as R[Name] extends { data: GPUBuffer } ? Name : never]: R[Name] };
  /**
   * Call this once the encoder is submitted, or dropped. It waits for the run, throws if that
   * failed, frees what it borrowed, and gives all the outputs.
   */
  finish(): Promise<R>;
}

export interface Model {
  /** Submits a run, and waits for it. Its outputs go to the host unless you place them. */
  run<M extends Method, const P extends Places<M> = "host">(
    method: M,
    inputs: Inputs<M>,
    options?: { outputs?: P },
  ): Promise<Results<M, P, "host">>;
  run<const P extends Places<Only> = "host">(
    inputs: [Only] extends [never] ? never : Inputs<Only>,
    options?: { outputs?: P },
  ): Promise<Results<Only, P, "host">>;

  /** Adds a run to your encoder. Its outputs stay on the GPU unless you place them. */
  encode<M extends Method, const P extends Places<M> = "gpu">(
    encoder: GPUCommandEncoder,
    method: M,
    inputs: Inputs<M>,
    options?: { outputs?: P },
  ): Encoded<Results<M, P, "gpu">>;
  encode<const P extends Places<Only> = "gpu">(
    encoder: GPUCommandEncoder,
    inputs: [Only] extends [never] ? never : Inputs<Only>,
    options?: { outputs?: P },
  ): Encoded<Results<Only, P, "gpu">>;

  /** Builds the pipelines and allocates the memory that a run at these shapes needs. */
  prepare<M extends Method>(method: M, shapes?: Shapes<M>): Promise<void>;
  prepare(shapes: [Only] extends [never] ? never : Shapes<Only>): Promise<void>;

  /** A state tensor's elements, in its layout. */
  getState<Name extends keyof States>(
    name: Name,
  ): Promise<States[Name]["output"] & { layout: string }>;
  /** Replaces a state tensor. Its dynamic dimensions may change. */
  setState<Name extends keyof States>(name: Name, tensor: States[Name]["input"]): Promise<void>;
  /** Puts every state tensor back as it was loaded. */
  resetState(): Promise<void>;

  /** Frees the model's memory. The device, and the buffers that runs gave, stay yours. */
  destroy(): void;
}

export type Weights = Response | ReadableStream<Uint8Array> | Blob | ArrayBuffer | ArrayBufferView;

export interface LoadOptions {
  /** Both are in bytes of the weights' file. */
  onProgress?(progress: { loaded: number; total: number }): void;
  signal?: AbortSignal;
  /** Shapes to prepare while the weights download. */
  shapes?: { [M in Method]?: Shapes<M> | readonly Shapes<M>[] };
}

/** By default, the weights are fetched from beside this module. */
export function load(
  gpu: GPUDevice,
  weights?: string | URL | Request | Weights | Promise<Weights>,
  options?: LoadOptions,
): Promise<Model>;

/** Opens a device with every feature and limit of the adapter that kernels can use. */
export function requestDevice(options?: GPURequestAdapterOptions): Promise<GPUDevice>;

export interface Port {
  name: string;
  dtype: string;
  /** Sizes, the names of dynamic ones, and null for those that follow. A scalar has none. */
  shape: (number | string | null)[] | null;
  /** Whether its elements decide shapes, so that it cannot be a GPUBuffer. */
  readByHost: boolean;
}

/** What each method takes and gives. */
export const methods: Record<Method, Record<"inputs" | "scalars" | "states" | "outputs", Port[]>>;
