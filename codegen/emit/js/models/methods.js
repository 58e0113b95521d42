// A compiled model's plans, as plain objects. This calls no graphics API.
// The planner is translated from Python, and tools/compile/portable/records.py has its records.

import { bind, checkAttr, describe, own } from "./calls.js";
import { choose, prepare } from "./choice.js";
import { DESCRIPTION, OPS } from "./description.js";
import { deviceOf } from "./devices.js";
import { plan } from "./planner.js";
import { attempt, fail } from "./rules.js";
import { tuned } from "./tuning.js";

const ROLES = ["operand", "work", "stored", "packed", "temporary", "faults"];

const numbers = (items) => items.map(Number);
const formOf = ({ shape, dtype, layout }) => [shape, dtype, layout];

const naming = ({ op, inputs }, work) =>
  attempt(work, (why) => fail(`${describe(op, inputs)}: ${why}`));

/** The dispatcher, as the planner asks it. */
class Host {
  #chosen = new WeakMap();

  constructor(device) {
    this.device = device;
  }

  call(index, forms, attrs) {
    const op = OPS[index];
    const inputs = op.inputs.map((_, i) =>
      (forms[i] ?? []).map(([shape, dtype, layout]) => ({ shape, dtype, layout })),
    );
    const named = Object.fromEntries(attrs.map((value, i) => [op.attrs[i].name, value]));
    return naming({ op, inputs }, () => bind(op, inputs, named, this.device));
  }

  bind(index, forms, attrs) {
    const { op, env, outputs } = this.call(index, forms, attrs);
    return [outputs.map(({ shape }) => shape), op.movement?.(env) ?? []];
  }

  /** With views, it has just been asked about the same forms without them. */
  choose([index, attrs, first, among, workgroups], forms, views) {
    let [call, choice] = views.length ? this.#chosen.get(forms) : [this.call(index, forms, attrs)];
    const { op, env } = call;
    const names = [...op.inputs, ...op.outputs].map(({ name }) => name);
    if (op.view) {
      const made = [formOf({ ...call.outputs[0], layout: "row_major" })];
      return [names, made, BigInt(names.indexOf(op.view)), [], [], [], []];
    }
    return naming(call, () => {
      if (!choice) {
        const variants = among?.map((place) => op.variants[place]) ?? op.variants;
        choice = choose(call, workgroups && "*", variants, first);
        if (!workgroups) choice = tuned(call, choice, variants);
        this.#chosen.set(forms, [call, choice]);
      }
      views.forEach((described, i) => (env[`${names[i]}_view`] = described));
      if (views.length || workgroups?.length)
        choice = prepare(call, choice.variant, workgroups ?? choice.workgroups);
      return answer(call, choice, names);
    });
  }
}

function answer({ op, env }, { variant, outputs, prepack, scratch, dispatches }, names) {
  const operands = [...names, ...scratch.map(({ name }) => name)];
  const place = (name) => BigInt(operands.indexOf(name));
  const prepacks = prepack.map(({ operand, op: packer, attrs }) => [
    place(operand),
    BigInt(OPS.indexOf(packer())),
    packer()
      .attrs.filter(({ internal }) => !internal)
      .map((attr) => checkAttr(attr, own(attrs, attr.name))),
  ]);
  const strided = (variant.strided ?? []).flatMap(([operand, width, needs]) =>
    attempt(
      () => [[place(operand), width, needs(env)]],
      () => [],
    ),
  );
  const faults = ({ name }) => (variant.faults && name === "faults" ? [op.name, variant.faults] : null);
  return [
    variant.layouts,
    outputs.map(formOf),
    -1n,
    prepacks,
    strided,
    scratch.map((form) => [formOf(form), faults(form)]),
    dispatches.map(({ item, step }) => [
      step,
      step.shader.slots.map((slot) => [place(slot.operand), BigInt(item + slot.item), slot.writable]),
    ]),
  ];
}

/** A dimension is a size, the name of a dynamic one, or null if it follows from others. */
function portOf([name, dtype, pattern, leaf], formulas) {
  const dimension = (dim) => (Array.isArray(dim) ? formulas[dim[1]][2] || null : Number(dim));
  const shape = pattern && pattern[0] !== "$" ? pattern.map(dimension) : null;
  return { name, dtype, shape, readByHost: leaf >= 0 };
}

const [format, fingerprint, stored, methods] = DESCRIPTION;

/** What is known of the model before it meets a device. */
export const MODEL = {
  format: Number(format),
  fingerprint,
  stored: stored.map(([name, dtype, layout, shape, isState, bytes, checksum]) => ({
    ...{ name, dtype, layout, isState },
    ...{ shape: numbers(shape), bytes: Number(bytes), checksum: Number(checksum) },
  })),
  methods: methods.map(([name, ...parts]) => {
    const [inputs, scalars, states, outputs] = parts
      .slice(0, 4)
      .map((ports) => ports.map((port) => portOf(port, parts[4])));
    return { name, inputs, scalars, states, outputs };
  }),
};

const commandOf = ([step, bindings, barrier]) => ({
  step: Number(step),
  bindings: numbers(bindings),
  barrier,
});

function wiringOf([resources, commands, packs, inputs, uploads, outputs]) {
  return {
    resources: resources.map(([role, dtype, dimensions, key, faults]) => ({
      ...{ role: ROLES[role], dtype, dimensions: Number(dimensions), key },
      faults: faults && { op: faults[0], messages: faults[1] },
    })),
    commands: commands.map(commandOf),
    packs: packs.map(([resource, own]) => ({
      resource: Number(resource),
      commands: own.map(commandOf),
    })),
    inputs: numbers(inputs),
    uploads: numbers(uploads),
    outputs: numbers(outputs),
  };
}

/** A number as the planner holds one of this dtype. */
const held = (dtype) =>
  dtype === "bool" ? Boolean : dtype.includes("f") ? (number) => number + 0 : BigInt;

export class Planner {
  #host;
  #memories = MODEL.methods.map(() => []);
  #wirings = new WeakMap();

  constructor(device) {
    this.#host = new Host(deviceOf(device));
  }

  /**
   * Throws a `Refusal` if the method does not take these shapes. Plans whose `wiring` is one object
   * differ only in their steps and in the room that their resources need.
   *
   * `shapes` has those of the inputs and then of the state. `fed` has the numbers in each input
   * that is `readByHost`, or else null, and then each scalar.
   */
  plan(index, shapes, fed) {
    const { inputs, scalars } = MODEL.methods[index];
    const values = [
      ...inputs.map(({ dtype }, i) => fed[i] && Array.from(fed[i], (n) => held(dtype)(n))),
      ...scalars.map(({ dtype }, i) => held(dtype)(fed[inputs.length + i])),
    ];
    const sizes = shapes.map((shape) => shape.map(BigInt));
    const [wiring, steps, rooms, outputs, words] = plan(
      ...[this.#host, DESCRIPTION, BigInt(index), this.#memories[index], sizes, values],
    );
    if (!this.#wirings.has(wiring)) this.#wirings.set(wiring, wiringOf(wiring));
    return {
      wiring: this.#wirings.get(wiring),
      steps,
      rooms: rooms.map((room) => room && { bytes: Number(room[0]), extent: numbers(room[1]) }),
      shapes: outputs.map(numbers),
      uploads: words.map((own) => Uint32Array.from(own, Number)),
    };
  }
}
