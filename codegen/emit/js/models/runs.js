// One run of a plan, as commands in an encoder.

import * as executor from "./executor.js";
import { flagsOf } from "./memory.js";
import { arrayType, checkBuffer, sized } from "./tensors.js";

export function copy(encoder, source, target, bytes) {
  if (bytes) encoder.copyBufferToBuffer(source, 0, target, 0, executor.roundUp(bytes, 4));
}

/**
 * Encodes a run into the page's encoder, or else submits it. Gives the `outputs` that stay on the
 * GPU, and `finish`, which waits for the run and gives them all.
 */
export function encodeRun(gpu, memory, plan, { method, tensors, places }, foreign) {
  const { wiring } = plan;
  const results = method.outputs.map((port, i) => sized(port, [...plan.shapes[i]]));
  places.forEach(
    (place, i) => typeof place === "string" || checkBuffer(results[i], place, "COPY_DST"),
  );
  const { bound, groups, ready } = memory.provide(plan);
  const { resources } = bound;
  const [staging, created, data] = [[], [], []];
  const create = (owner, tensor) => owner[owner.push(executor.create(gpu, tensor)) - 1];

  const encode = (encoder) => {
    const put = (target, source, bytes = source.byteLength) => {
      if (!(source instanceof GPUBuffer)) {
        // A write on the queue comes before all of an encoder, which may hold other runs too.
        const buffer = foreign ? create(staging, { bytes }) : target;
        executor.write(gpu, buffer, source);
        source = buffer;
      }
      if (source !== target) copy(encoder, source, target, bytes);
    };
    put(bound.params, plan.params);
    wiring.inputs.forEach(
      (at, i) => at < 0 || put(resources[at], tensors[i].data, tensors[i].bytes),
    );
    wiring.uploads.forEach((at, i) => put(resources[at], plan.uploads[i]));
    executor.dispatch(gpu, encoder, plan, wiring.commands, bound, groups);
    const parts = results.flatMap((result, i) => {
      const resource = resources[wiring.outputs[i]];
      if (places[i] === "host") return { ...result, resource };
      data[i] = places[i] === "gpu" ? create(created, result) : places[i];
      copy(encoder, resource, data[i], result.bytes);
      return [];
    });
    return executor.readBack(gpu, encoder, parts, flagsOf(plan, resources));
  };
  const [receive, verdict] = executor.watched(gpu, () =>
    foreign ? encode(foreign) : executor.submit(gpu, encode),
  );
  const endLease = foreign && memory.lease();

  const named = () =>
    Object.fromEntries(
      results.flatMap(({ name, dtype, shape }, i) =>
        data[i] ? [[name, { data: data[i], shape, dtype }]] : [],
      ),
    );
  const wait = async () => {
    try {
      const read = await receive(ready.then(() => verdict));
      results.forEach(({ dtype }, i) => (data[i] ??= new (arrayType(dtype))(read.shift())));
      return named();
    } catch (error) {
      for (const buffer of created) buffer.destroy();
      throw error;
    } finally {
      for (const buffer of staging) buffer.destroy();
      endLease?.();
    }
  };
  let finished;
  return { outputs: named(), finish: () => (finished ??= wait()) };
}
