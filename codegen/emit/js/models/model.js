// The entry of a compiled model's module.

import * as methods from "./methods.js";

export const MODEL = methods.MODEL;
export const Planner = methods.Planner;
