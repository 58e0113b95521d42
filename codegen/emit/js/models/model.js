// The entry of a compiled model's module. model.d.ts documents it.

import { describe, requestDevice } from "./adapters.js";
import { checkFeatures } from "./driver.js";
import * as executor from "./executor.js";
import { checkLoops } from "./loops.js";
import { weightsUrl } from "./location.js";
import { Memory } from "./memory.js";
import { MODEL, Planner } from "./methods.js";
import { fail, text } from "./rules.js";
import { copy, encodeRun } from "./runs.js";
import { arrayType, feedsOf, fieldsOf, placesOf, sized, tensorOf } from "./tensors.js";
import { loadWeights } from "./weights.js";

export { requestDevice };

const MOST_PLANS = 64;
const STATES = MODEL.stored.filter(({ isState }) => isState);

export const methods = Object.fromEntries(
  MODEL.methods.map(({ name, ...ports }) => [name, structuredClone(ports)]),
);

function named(what, items, name) {
  const names = items.map((item) => item.name);
  return items[names.indexOf(name)] ?? fail(`there is no ${what} \`${name}\`: use ${text(names)}`);
}

/** The method and the other arguments of a call. A model with one method needs no name for it. */
function withMethod(args) {
  if (typeof args[0] === "string") return [named("method", MODEL.methods, args.shift()), ...args];
  if (MODEL.methods.length > 1) fail(`name the method first: one of ${text(Object.keys(methods))}`);
  return [MODEL.methods[0], ...args];
}

function callOf(args, usualPlace) {
  const [method, inputs, options] = withMethod(args);
  const [outputs] = fieldsOf("option", options ?? {}, [{ name: "outputs" }]);
  return { method, ...feedsOf(method, inputs), places: placesOf(method, outputs, usualPlace) };
}

/** Whether a method has the same plan at every run. */
const isStatic = ({ inputs, scalars, states }) =>
  !scalars.length &&
  [...inputs, ...states].every((port) => !port.readByHost && port.shape?.every(Number.isInteger));

class Model {
  #gpu;
  #memory;
  #planner;
  #plans = new Map();
  #shapes = new Map(STATES.map(({ name, shape }) => [name, shape]));
  #loadedStates;
  #lastTurn = Promise.resolve();
  #destroyed = false;

  constructor(gpu) {
    const device = describe(gpu);
    this.#gpu = gpu;
    this.#memory = new Memory(gpu, device);
    this.#planner = new Planner(device);
  }

  static async load(gpu, weights = weightsUrl(), options = {}) {
    checkFeatures(gpu);
    const known = ["onProgress", "signal", "shapes"].map((name) => ({ name }));
    const [onProgress, signal, shapes] = fieldsOf("option", options, known);
    signal?.throwIfAborted();
    const [model, stop] = [new Model(gpu), new AbortController()];
    const abort = () => stop.abort(signal.reason);
    signal?.addEventListener("abort", abort);
    try {
      const stopped = new Promise(
        (_, reject) => (stop.signal.onabort = () => reject(signal?.reason)),
      );
      await Promise.race([stopped, model.#load(weights, shapes ?? {}, onProgress, stop.signal)]);
      return model;
    } catch (error) {
      model.destroy();
      stop.abort();
      throw error;
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  }

  /** Pipelines are built while the weights download. */
  async #load(weights, shapes, onProgress, signal) {
    const gpu = this.#gpu;
    const allocate = () =>
      executor.checked(gpu, () => {
        this.#checkUsable();
        const resources = new Map();
        for (const tensor of MODEL.stored) {
          resources.set(tensor.name, executor.create(gpu, sized(tensor, tensor.shape)));
          this.#memory.store(tensor.name, resources.get(tensor.name));
        }
        return resources;
      });
    const plansOf = (asked, i) => {
      const method = MODEL.methods[i];
      return [asked ?? [], isStatic(method) ? {} : []].flat().map(async (given) => {
        const plan = this.#plan({ method, ...feedsOf(method, given, true) });
        await this.#build(plan);
        return plan;
      });
    };
    const asked = fieldsOf("method", shapes, MODEL.methods);
    const [states, , ...plans] = await Promise.all([
      loadWeights(gpu, weights, allocate, onProgress, signal),
      checkLoops(gpu),
      ...asked.flatMap(plansOf),
    ]);
    this.#loadedStates = states;
    for (const plan of plans) await this.#provide(plan);
    const isWeight = (tensor) => !tensor.isState;
    if (MODEL.methods.every(isStatic)) this.#memory.trim(plans, MODEL.stored.filter(isWeight));
    await executor.readNow(gpu, []);
  }

  #checkUsable() {
    if (this.#destroyed) fail("the model was destroyed");
    executor.checkNotLost(this.#gpu);
  }

  /** Calls reach the queue in the order in which they were made, though some wait for pipelines. */
  #inTurn(work) {
    const turn = this.#lastTurn.then(() => (this.#checkUsable(), work()));
    this.#lastTurn = turn.then(executor.ignore, executor.ignore);
    return turn;
  }

  #plan({ method, tensors, fed }) {
    const states = method.states.map(({ name }) => this.#shapes.get(name));
    const shapes = [...tensors.map(({ shape }) => shape), ...states];
    const make = () => {
      const plan = this.#planner.plan(MODEL.methods.indexOf(method), shapes, fed);
      return { ...plan, ...executor.packParams(plan.steps) };
    };
    return executor.cached(
      this.#plans,
      [method.name, ...shapes, ...fed].join(";"),
      make,
      MOST_PLANS,
    );
  }

  async #build(plan) {
    if (!plan.isBuilt) {
      const commands = [plan.wiring, ...this.#memory.packsOf(plan)].flatMap(
        (each) => each.commands,
      );
      const steps = new Set(commands.map(({ step }) => plan.steps[step]));
      await executor.buildPipelines(
        this.#gpu,
        [...steps].filter(({ grid }) => grid[0]),
      );
      plan.isBuilt = true;
    }
  }

  #provide(plan) {
    this.#checkUsable();
    return this.#memory.provide(plan).ready;
  }

  async prepare(...args) {
    const [method, shapes = {}] = withMethod(args);
    const feeds = feedsOf(method, shapes, true);
    const plan = await this.#inTurn(() => this.#plan({ method, ...feeds }));
    await this.#build(plan);
    await this.#provide(plan);
  }

  async run(...args) {
    const call = callOf(args, "host");
    const { finish } = await this.#inTurn(async () => {
      const plan = this.#plan(call);
      await this.#build(plan);
      this.#checkUsable();
      return encodeRun(this.#gpu, this.#memory, plan, call);
    });
    return finish();
  }

  encode(encoder, ...args) {
    if (!(encoder instanceof GPUCommandEncoder)) fail("`encode` takes a GPUCommandEncoder first");
    this.#checkUsable();
    const call = callOf(args, "gpu");
    return encodeRun(this.#gpu, this.#memory, this.#plan(call), call, encoder);
  }

  async getState(name) {
    const state = named("state", STATES, name);
    const { shape, reading } = await this.#inTurn(() => {
      const tensor = sized(state, [...this.#shapes.get(name)]);
      const part = { ...tensor, resource: this.#memory.stored(name) };
      return { ...tensor, reading: executor.readNow(this.#gpu, [part]) };
    });
    const { dtype, layout } = state;
    return { data: new (arrayType(dtype))((await reading)[0]), shape, dtype, layout };
  }

  async setState(name, given) {
    const state = named("state", STATES, name);
    const ports = MODEL.methods
      .flatMap(({ states }) => states)
      .filter((port) => port.name === name);
    const tensor = tensorOf({ ...state, shape: ports[0].shape }, given);
    for (const { shape } of ports) {
      const differs = (size, axis) => Number.isInteger(size) && size !== tensor.shape[axis];
      if (shape.length !== tensor.shape.length || shape.some(differs))
        fail(`state \`${name}\` has the shape ${text(tensor.shape)} and must have ${text(shape)}`);
    }
    await this.#inTurn(() => this.#fill(tensor));
  }

  async resetState() {
    await this.#inTurn(async () => {
      for (const state of STATES)
        await this.#fill({
          ...sized(state, state.shape),
          data: this.#loadedStates.get(state.name),
        });
    });
  }

  /** Gives a state tensor its `data`, or zeros. If that fails, the tensor stays as it was. */
  async #fill(tensor) {
    const [gpu, { name, shape, data, bytes, extent }] = [this.#gpu, tensor];
    this.#checkUsable();
    const old = this.#memory.stored(name);
    const inPlace = !extent && `${shape}` === `${this.#shapes.get(name)}`;
    let resource = old;
    try {
      await executor.checked(gpu, () => {
        if (!inPlace) resource = executor.create(gpu, tensor);
        executor.submit(gpu, (encoder) => {
          if (data instanceof GPUBuffer) copy(encoder, data, resource, bytes);
          else if (data) executor.write(gpu, resource, data);
          else if (inPlace) encoder.clearBuffer(resource);
        });
      });
      this.#checkUsable();
    } catch (error) {
      if (resource !== old) resource.destroy();
      throw error;
    }
    if (!inPlace) this.#memory.store(name, resource);
    this.#shapes.set(name, shape);
  }

  destroy() {
    this.#destroyed = true;
    this.#memory.destroy();
    this.#plans.clear();
    this.#loadedStates = null;
  }
}

export const load = Model.load;
