// Reads a device and some runs as JSON, and prints the plan that a compiled model makes of each.

import { readFileSync } from "node:fs";
import { Planner } from "./planner.mjs";

const { device, runs } = JSON.parse(readFileSync(0, "utf8"));
const planner = new Planner(device);

function described(run) {
  const { wiring, steps, rooms, shapes, uploads } = planner.plan(...run);
  const commands = [...wiring.packs.flatMap((pack) => pack.commands), ...wiring.commands];
  return {
    commands: commands.map(({ step, bindings, barrier }) => {
      const { shader, constants, params, grid } = steps[step];
      const bytes = Buffer.from(params).toString("hex");
      return [shader.name, constants, bytes, grid, bindings, barrier];
    }),
    rooms: rooms.map((room) => room && [room.bytes, room.extent]),
    shapes,
    uploads: uploads.map((words) => [...words]),
  };
}

const plans = runs.map((run) => {
  try {
    return described(run);
  } catch (error) {
    return error.message;
  }
});
console.log(JSON.stringify(plans));
