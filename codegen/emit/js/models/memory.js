// The resources that a model's plans share: its weights, its state and its working memory.

import * as executor from "./executor.js";

const idOf = ({ role, key }) => `${role} ${key}`;
const sidesOf = (texture) => [texture.width, texture.height, texture.depthOrArrayLayers];

/** Growing by half makes a size that rises step by step allocate seldom. */
const grown = (need, had, most) =>
  need <= had ? had : Math.max(need, Math.min(Math.ceil(1.5 * had), most));

function holds(resource, { bytes, extent }) {
  if (!executor.isTexture(resource)) return resource?.size >= bytes;
  return sidesOf(resource).every((side, axis) => side >= extent[axis]);
}

/** The fault flags among a plan's resources. */
export const flagsOf = ({ wiring }, resources) =>
  wiring.resources.flatMap(({ faults }, i) =>
    faults ? { ...faults, resource: resources[i] } : [],
  );

export class Memory {
  #gpu;
  #device;
  #held = new Map();
  #groups = new WeakMap();
  /** The allocations and prepacks that may yet turn out to have failed. */
  #unsettled = new Set();
  /** For each encoder of the page's that may not be submitted yet, a promise and what resolves it. */
  #leases = new Map();

  constructor(gpu, device) {
    this.#gpu = gpu;
    this.#device = device;
  }

  stored = (name) => this.#held.get(`stored ${name}`);
  store = (name, resource) => this.#replace(`stored ${name}`, resource);

  #replace(id, resource) {
    const old = this.#held.get(id);
    if (resource) this.#held.set(id, resource);
    else this.#held.delete(id);
    if (!old) return;
    this.#groups = new WeakMap();
    if (this.#leases.size) Promise.all(this.#leases.keys()).then(() => old.destroy());
    else old.destroy();
  }

  /** Until the function that this gives is called, what is replaced is not destroyed. */
  lease() {
    let resolve;
    const promise = new Promise((given) => (resolve = given));
    const end = () => resolve(this.#leases.delete(promise));
    this.#leases.set(promise, end);
    return end;
  }

  /** The packs of a plan that have not run. */
  packsOf = ({ wiring }) =>
    wiring.packs.filter(({ resource }) => !this.#held.has(idOf(wiring.resources[resource])));

  /** What a plan binds, and a promise that is rejected if any of that could not be made. */
  provide(plan) {
    const { wiring, rooms } = plan;
    const found = () => ({
      resources: wiring.resources.map((each) => this.#held.get(idOf(each))),
      params: this.#held.get("params"),
    });
    let bound = found();
    const lacking = wiring.resources.flatMap(({ role }, i) =>
      (role === "work" || role === "faults") && !holds(bound.resources[i], rooms[i]) ? i : [],
    );
    const packs = this.packsOf(plan);
    if (lacking.length || packs.length || !(bound.params?.size >= plan.params.length)) {
      this.#make(plan, lacking, packs, found);
      bound = found();
    }
    const groups = executor.cached(this.#groups, wiring, () => []);
    const ready = Promise.all(this.#unsettled);
    ready.catch(executor.ignore);
    return { bound, groups, ready };
  }

  /** Packs have their own submits, since they must run even if the page drops its encoder. */
  #make(plan, lacking, packs, found) {
    const [gpu, made] = [this.#gpu, new Map()];
    const { resources } = plan.wiring;
    const keep = (id, resource) => (this.#replace(id, resource), made.set(id, resource));
    const undo = (error) => {
      for (const [id, resource] of made) if (this.#held.get(id) === resource) this.#replace(id);
      throw error;
    };
    const work = () => {
      if (!(found().params?.size >= plan.params.length))
        keep("params", executor.createParams(gpu, 2 * plan.params.length));
      for (const i of [...lacking, ...packs.map(({ resource }) => resource)])
        keep(idOf(resources[i]), this.#create(plan, i));
      if (!packs.length) return;
      const bound = found();
      executor.write(gpu, bound.params, plan.params);
      for (const { commands } of packs) {
        const used = new Set(commands.flatMap(({ bindings }) => bindings));
        const temporary = [...used].filter((i) => resources[i]?.role === "temporary");
        for (const i of temporary) bound.resources[i] = this.#create(plan, i);
        executor.submit(gpu, (encoder) => executor.dispatch(gpu, encoder, plan, commands, bound));
        for (const i of temporary) bound.resources[i].destroy();
      }
      const flags = flagsOf(plan, bound.resources);
      return executor.submit(gpu, (encoder) => executor.readBack(gpu, encoder, [], flags));
    };
    try {
      const [receive, verdict] = executor.watched(gpu, work);
      const settled = (receive?.(verdict) ?? verdict)
        .catch(undo)
        .finally(() => this.#unsettled.delete(settled));
      this.#unsettled.add(settled);
    } catch (error) {
      undo(error);
    }
  }

  #create({ wiring, rooms }, index) {
    const [wanted, device] = [wiring.resources[index], this.#device];
    const old = this.#held.get(idOf(wanted));
    let { bytes, extent } = rooms[index];
    if (executor.isTexture(old)) {
      const most = wanted.dimensions > 2 ? device.max_texture_extent : device.max_texture_extent_2d;
      extent = sidesOf(old).map((side, axis) => grown(extent[axis], side, most));
    } else if (old) bytes = grown(bytes, old.size, device.max_binding_bytes);
    return executor.create(this.#gpu, { ...wanted, name: wanted.key, bytes, extent });
  }

  /** Frees the weights that these plans read only in their packs, if at all. */
  trim(plans, weights) {
    const used = new Set();
    for (const { resources, commands, outputs } of plans.map(({ wiring }) => wiring))
      for (const i of [...commands.flatMap(({ bindings }) => bindings), ...outputs])
        if (i >= 0) used.add(idOf(resources[i]));
    for (const { name } of weights) if (!used.has(`stored ${name}`)) this.store(name);
  }

  destroy() {
    for (const end of this.#leases.values()) end();
    for (const id of this.#held.keys()) this.#replace(id);
  }
}
