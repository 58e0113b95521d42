// Streams a safetensors file into a model's resources, and checks it on the way.

import { bytesOf, checkNotLost, isTexture, unlessLost, write } from "./executor.js";
import { MODEL } from "./methods.js";

const MOST_HEADER_BYTES = 1 << 24;
const BLOCK_BYTES = 1 << 22;
/** The queue keeps a copy of each write until the GPU has taken it. */
const MOST_QUEUED_BYTES = 1 << 25;

function refuse(cause, fix = "serve the file that was compiled with this module") {
  throw new Error(`the weights ${cause}: ${fix}`);
}

/** Four tables of 256, so that CRC-32 takes a word at a time. */
const CRC = new Int32Array(1024);
for (let i = 0; i < 1024; i++) {
  let crc = i < 256 ? i : CRC[i - 256];
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  CRC[i] = crc;
}

function crc32(bytes, before) {
  const words = new Int32Array(bytes.buffer, 0, bytes.length >>> 2);
  let crc = ~before;
  for (let i = 0; i < words.length; i++) {
    crc ^= words[i];
    const low = CRC[768 + (crc & 255)] ^ CRC[512 + ((crc >>> 8) & 255)];
    crc = low ^ CRC[256 + ((crc >>> 16) & 255)] ^ CRC[crc >>> 24];
  }
  for (const byte of bytes.subarray(4 * words.length)) crc = CRC[(crc ^ byte) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

async function streamOf(given, signal) {
  const isAddress = typeof given === "string" || given instanceof URL || given instanceof Request;
  const failed = (error) => refuse(`cannot be fetched from ${given.url ?? given}`, error.message);
  const source = await (isAddress ? fetch(given, { signal }).catch(failed) : given);
  if (source instanceof Response) {
    if (!source.ok) refuse(`at ${source.url} answer with HTTP ${source.status}`);
    return source.body ?? refuse("are empty");
  }
  if (source instanceof ReadableStream) return source;
  if (source instanceof Blob) return source.stream();
  const bytes = source instanceof ArrayBuffer ? new Uint8Array(source) : source;
  if (!ArrayBuffer.isView(bytes))
    refuse(`are ${source}`, "give a URL, a Response, a stream or bytes");
  return new ReadableStream({ start: (queue) => (queue.enqueue(bytes), queue.close()) });
}

/** Takes a stream's bytes in pieces of any size. */
class Cursor {
  position = 0;
  #chunk = new Uint8Array();

  constructor(reader) {
    this.reader = reader;
  }

  /** Without a target, the bytes are skipped. */
  async take(count, target) {
    for (let done = 0; done < count;) {
      if (!this.#chunk.length) {
        const { value } = await this.reader.read().catch((error) => {
          refuse(`broke off after ${this.position} bytes`, error?.message);
        });
        this.#chunk = bytesOf(value ?? refuse(`are cut short after ${this.position} bytes`));
      }
      const piece = this.#chunk.subarray(0, count - done);
      target?.set(piece, done);
      this.#chunk = this.#chunk.subarray(piece.length);
      this.position += piece.length;
      done += piece.length;
    }
    return target?.subarray(0, count);
  }

  read = (count) => this.take(count, new Uint8Array(count));
}

/** The model's tensors in the order of the file, each with its `start` there. */
async function readHeader(cursor) {
  const decode = (bytes) => new TextDecoder().decode(bytes);
  const first = await cursor.read(8);
  const length = new DataView(first.buffer).getBigUint64(0, true);
  if (length > MOST_HEADER_BYTES) {
    if (decode(first) === "version ") refuse("are a Git LFS pointer", "run `git lfs pull`");
    if (decode(first).trim()[0] === "<") refuse("are an HTML page", "check their URL");
    refuse(`are not a safetensors file, as their header would be ${length} bytes`);
  }
  const json = decode(await cursor.read(Number(length)));
  let header, format, fingerprint;
  try {
    header = JSON.parse(json);
    [format, fingerprint] = header.__metadata__?.shaderloom?.split(" ") ?? [];
  } catch {
    refuse("have a damaged header");
  }
  if (!format) refuse("were not written by shaderloom");
  if (format > MODEL.format) refuse(`have format ${format}, newer than this module's`);
  if (format != MODEL.format || fingerprint !== MODEL.fingerprint) refuse("are another model's");
  const found = MODEL.stored.flatMap((tensor) => {
    if (!tensor.bytes) return [];
    const { 0: start, 1: end } = header[tensor.name]?.data_offsets ?? [];
    if (!Number.isSafeInteger(start) || end - start !== tensor.bytes)
      refuse(`lack the ${tensor.bytes} bytes of \`${tensor.name}\``);
    return { ...tensor, start: cursor.position + start };
  });
  return found.sort((a, b) => a.start - b.start);
}

/**
 * `allocate` is called once the header is good, and gives the resources by name. This gives the
 * bytes of the state by name, to reset it from.
 */
export async function loadWeights(gpu, source, allocate, onProgress, signal) {
  const cursor = new Cursor((await streamOf(source, signal)).getReader());
  const cancel = () => cursor.reader.cancel().catch(() => {});
  signal.addEventListener("abort", cancel);
  try {
    signal.throwIfAborted();
    const tensors = await readHeader(cursor);
    const resources = await allocate();
    const total = tensors.length ? tensors.at(-1).start + tensors.at(-1).bytes : cursor.position;
    const [block, states] = [new Uint8Array(BLOCK_BYTES), new Map()];
    let queued = 0;
    onProgress?.({ loaded: cursor.position, total });
    for (const { name, isState, start, bytes, checksum } of tensors) {
      await cursor.take(start - cursor.position);
      const resource = resources.get(name);
      const target = isState || isTexture(resource) ? new Uint8Array(bytes) : block;
      let crc = 0;
      for (let offset = 0; offset < bytes; offset += target.length) {
        const piece = await cursor.take(Math.min(bytes - offset, target.length), target);
        signal.throwIfAborted();
        checkNotLost(gpu);
        crc = crc32(piece, crc);
        write(gpu, resource, piece, offset);
        onProgress?.({ loaded: cursor.position, total });
        if ((queued += piece.length) >= MOST_QUEUED_BYTES) {
          queued = 0;
          gpu.queue.submit([]);
          await unlessLost(gpu, gpu.queue.onSubmittedWorkDone());
        }
      }
      if (crc !== checksum) refuse(`are damaged in \`${name}\``);
      if (isState) states.set(name, target);
    }
    // A response that is cancelled before its end is not cached.
    await cursor.reader.read();
    return states;
  } finally {
    cancel();
  }
}
