// A call to a plan: the chosen variant's steps, after those that convert and prepack its inputs.

import { DTYPES, LAYOUTS, bind, checkNames, describe, own } from "./calls.js";
import { bytesOf, choose, isTexture, sameBytes } from "./choice.js";
import { deviceOf, whole } from "./devices.js";
import * as formats from "./formats.js";
import { attempt, fail, most, prod, round_up, texels, text } from "./rules.js";
import { tuned } from "./tuning.js";

const MAX_DEPTH = 8;

class Planner {
  tensors = [];
  forms = [];
  prepacks = [];
  faults = [];
  depth = 0;

  constructor(device) {
    this.device = device;
  }

  add(name, role, form, storage = this.tensors.length) {
    const { shape, dtype, layout } = form;
    const texture = isTexture(layout);
    const bytes = texture ? 0 : Number(most([round_up(bytesOf(form), 16n), 16n]));
    const extent = texture ? texels(shape, layout).map(Number) : [0, 0, 0];
    this.forms.push(form);
    return (
      this.tensors.push({
        name,
        role,
        shape: shape.map(Number),
        dtype,
        layout,
        storage,
        bytes,
        extent,
      }) - 1
    );
  }

  /**
   * Plans one op, whose `inputs` are lists of indices of tensors, and adds to `steps`.
   * `prefix` starts the names of its tensors, and is empty for the host's own call.
   */
  apply(op, inputs, attrs, forced, prefix, steps) {
    const forms = inputs.map((tensors) => tensors.map((tensor) => this.forms[tensor]));
    const plan = () => {
      if (++this.depth > MAX_DEPTH) fail("its prepacks go round in a circle");
      const call = bind(op, forms, attrs, this.device);
      const result = op.view
        ? this.view(
            call,
            inputs[op.inputs.findIndex(({ name }) => name === op.view)][0],
            prefix,
            steps,
          )
        : this.run(
            call,
            forced ? choose(call, forced) : tuned(call, choose(call)),
            inputs,
            prefix,
            steps,
          );
      this.depth--;
      return result;
    };
    return attempt(plan, (why) => fail(`${describe(op, forms)}: ${why}`));
  }

  /** The first output of an op on one tensor. */
  pass(op, attrs, tensor, steps) {
    const inputs = op.inputs.map((_, i) => (i ? [] : [tensor]));
    const prefix = `${this.tensors[tensor].name}.${op.name}.`;
    return this.apply(op, inputs, attrs, "", prefix, steps).outputs[0] ?? tensor;
  }

  convert(user, tensor, layout, steps) {
    const form = this.forms[tensor];
    if (sameBytes(form.shape, form.layout, layout)) return tensor;
    if (user.convert) return this.pass(user.convert(), { to: layout }, tensor, steps);
    return fail(
      `\`${this.tensors[tensor].name}\` is needed as ${layout}, and this export converts no layouts`,
    );
  }

  view(call, input, prefix, steps) {
    const source = this.convert(call.op, input, "row_major", steps);
    const form = { ...call.outputs[0], layout: "row_major" };
    if (prod(form.shape) > prod(this.forms[source].shape)) {
      fail(`the view ${text(form.shape)} is larger than its input`);
    }
    const view = this.add(
      prefix + form.name,
      prefix ? "scratch" : "output",
      form,
      this.tensors[source].storage,
    );
    return { variant: "", key: "", outputs: [view] };
  }

  prepack(user, { operand, op, attrs }, layout, input, outer) {
    // Only what comes straight from the host's input can be kept between calls.
    const steps = this.depth === 1 ? [] : outer;
    const tensor = this.convert(user, this.pass(op(), attrs, input, steps), layout, steps);
    if (this.forms[tensor].dtype !== this.forms[input].dtype) {
      fail(`\`${op().name}\` must keep the dtype of \`${operand}\``);
    }
    if (steps !== outer && steps.length) {
      const settings = Object.entries(attrs).map(([name, value]) => `${name}=${text(value)}`);
      const result = this.tensors[tensor].storage;
      this.tensors[result].role = "prepacked";
      this.prepacks.push({ key: [op().name, ...settings, layout].join(" "), input, result, steps });
    }
    return tensor;
  }

  run({ op }, { variant, outputs, scratch, prepack, dispatches }, inputs, prefix, steps) {
    const operands = new Map();
    op.inputs.forEach(({ name, variadic }, i) => {
      const how = !variadic && prepack.find(({ operand }) => operand === name);
      const layout = variant.layouts[i];
      const ready = (tensor) =>
        how
          ? this.prepack(op, how, layout, tensor, steps)
          : this.convert(op, tensor, layout, steps);
      operands.set(name, dispatches.length ? inputs[i].map(ready) : inputs[i]);
    });
    const create = (role, form) => {
      const tooFew = form.shape.length < formats.LAYOUTS[form.layout].min_rank;
      const layout = tooFew && !isTexture(form.layout) ? "row_major" : form.layout;
      const tensor = this.add(prefix + form.name, role, { ...form, layout });
      operands.set(form.name, [tensor]);
      return tensor;
    };
    const made = outputs.map((form) => create(prefix ? "scratch" : "output", form));
    for (const form of scratch) {
      const tensor = create("scratch", form);
      if (variant.faults && form.name === "faults")
        this.faults.push({ op: op.name, tensor, messages: variant.faults });
    }
    for (const { item, step } of dispatches.filter(({ step }) => step.grid[0])) {
      const bindings = step.shader.slots.map((slot) => {
        const tensors = operands.get(slot.operand) ?? []; // only a graph gives a program's operands
        const tensor = tensors[Math.min(item + slot.item, tensors.length - 1)];
        return tensors.length ? this.tensors[tensor].storage : null;
      });
      steps.push({ ...step, bindings });
    }
    return { variant: variant.name, key: variant.key, outputs: made };
  }
}

function record(what, given) {
  const fits = typeof given === "object" && !Array.isArray(given);
  return fits || given === undefined
    ? (given ?? {})
    : fail(`${what} must be an object with a field for each name`);
}

/** An input's dtype or layout, from one word for all or an object with a field for each input. */
function wordOf(what, given, known, name, item, usual) {
  const mine =
    typeof given === "string" ? given : (own(record(`the ${what}s`, given), name) ?? usual);
  const word = Array.isArray(mine) ? mine[item] : mine;
  return known.includes(word)
    ? word
    : fail(`the ${what} of \`${name}\` is ${word}: use one of ${known.join(", ")}`);
}

function addInputs(planner, op, shapes, dtypes, layouts) {
  checkNames("input", shapes, op.inputs);
  if (typeof layouts !== "string") checkNames("input", record("the layouts", layouts), op.inputs);
  return op.inputs.map(({ name, variadic }) => {
    const given = own(shapes, name) ?? null;
    const items = given === null ? [] : variadic && Array.isArray(given) ? [...given] : [given];
    return items.map((shape, item) => {
      if (!Array.isArray(shape))
        fail(`\`${name}\` takes ${variadic ? "a list of shapes" : "a shape, as an array"}`);
      const form = {
        shape: [...shape].map((size) => whole(`the shape of \`${name}\``, size)),
        dtype: wordOf("dtype", dtypes, DTYPES, name, item),
        layout: wordOf("layout", layouts, LAYOUTS, name, item, "row_major"),
      };
      return planner.add(variadic ? `${name}[${item}]` : name, "input", form);
    });
  });
}

export function makePlan(op, shapes, dtypes, attrs, device, options) {
  const start = () => {
    const { layouts, variant = "" } = record("the options", options);
    checkNames("option", options ?? {}, [{ name: "layouts" }, { name: "variant" }]);
    if (typeof variant !== "string")
      fail("`variant` is text: a name, a key in hexadecimal, or a pattern");
    const planner = new Planner(deviceOf(record("the device", device)));
    const inputs = addInputs(planner, op, record("the shapes", shapes), dtypes, layouts);
    return { planner, inputs, variant, settings: record("the attrs", attrs) };
  };
  const plan = () => {
    const { planner, inputs, variant, settings } = attempt(start, (why) =>
      fail(`${op.name}: ${why}`),
    );
    const steps = [];
    const result = planner.apply(op, inputs, settings, variant, "", steps);
    const { tensors, prepacks, faults } = planner;
    return { ...result, tensors, prepacks, steps, faults };
  };
  return attempt(plan, (refusal) => ({ refusal }));
}
