"""Fit the tiles' `cost` and `resident` in matmul.yaml and conv2d.yaml to measured times.

    python -m benchmarks shapes --seed 1 --save one.json
    python -m benchmarks shapes --seed 2 --save two.json
    python -m benchmarks.costs one.json two.json

It rewrites those numbers in templates/. Judge the new rules on a seed that they were not fitted on.
A score is linear in its tile's `cost`, so the specs' own expressions give the terms of the fit.
"""

import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.registry_v1 import ceil_div, round_up

from .variants import Shape

TEMPLATES = Path(__file__).parent.parent / "templates"
SPECS = {"matmul": TEMPLATES / "matmul/matmul.yaml", "conv2d": TEMPLATES / "conv/conv2d.yaml"}
RESIDENTS = (1, 2, 3, 4, 6, 8)


@dataclass(frozen=True)
class Sample:
    names: dict[str, Any]  # of the call and the variant, but for the tile
    micros: float
    best: float  # any variant's least time for this call

    @property
    def weight(self) -> float:
        """Errors are relative, and matter less far behind the winner."""
        return min(1.3 * self.best / self.micros, 1) ** 1.5 / self.micros


@cache
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<spec>", "eval")


class _Scope(dict[str, Any]):
    """A kernel's params, each worked out when it is first read."""

    def __init__(self, params: dict[str, Any], names: dict[str, Any]) -> None:
        super().__init__(names, ceil_div=ceil_div, round_up=round_up)
        self._params = params

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.value(self._params[name]))

    def value(self, expression: Any) -> Any:
        return eval(_compiled(str(expression)), {}, self)


def _terms(kernel: dict[str, Any], tile: dict[str, Any], samples: list[Sample]) -> np.ndarray:
    """Each sample's estimate with no costs, and then with each cost in turn as 1."""
    units = np.eye(len(tile["cost"]) + 1)[:, 1:].T
    probe = SimpleNamespace(**tile | {"cost": units})
    scopes = (_Scope(kernel["params"], sample.names | {"tile": probe}) for sample in samples)
    return -np.array([scope.value(kernel["score"]) for scope in scopes])


def _nonnegative(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares, dropping the most negative term until none is."""
    live = terms.any(axis=0)
    while True:
        cost = np.zeros(len(live))
        cost[live] = np.linalg.lstsq(terms[:, live], wanted)[0]
        if cost.min() >= 0:
            return cost
        live[np.argmin(cost * np.linalg.norm(terms, axis=0))] = False


def fit(
    kernel: dict[str, Any], tile: dict[str, Any], samples: list[Sample]
) -> tuple[float, int, list[float]]:
    """The relative error, `resident` and `cost` that suit the samples best."""
    micros, weight = np.array([(sample.micros, sample.weight) for sample in samples]).T
    fits = []
    # With split-K, `resident` also sets the number of parts, so it stays as measured.
    for resident in [tile["resident"]] if "splits" in kernel["params"] else RESIDENTS:
        found = _terms(kernel, tile | {"resident": resident}, samples) * weight[:, None]
        terms, wanted = found[:, 1:] - found[:, :1], micros * weight - found[:, 0]
        cost = _nonnegative(terms, wanted)
        error = np.linalg.norm(terms @ cost - wanted) / np.linalg.norm(micros * weight)
        fits.append((float(error), resident, [float(f"{each:.3g}") for each in cost]))
    return min(fits)


def read(paths: list[Path]) -> dict[tuple[str, str, str], list[Sample]]:
    """By op, kernel and tile."""
    variants = {variant.name: variant for op in SPECS for variant in LIBRARY.variants(op)}
    samples = defaultdict(list)
    for path in paths:
        saved = json.loads(path.read_bytes())
        device = DeviceInfo(**saved["device"])
        for record in saved["records"]:
            shape, times = Shape.from_json(record["shape"]), record["seconds"]
            env = vars(shape.call(device).env)
            for name in times.keys() & variants.keys():
                axes = variants[name].axes
                if "cost" in axes.get("tile", ()):
                    sample = Sample(env | dict(axes), times[name] * 1e6, min(times.values()) * 1e6)
                    samples[shape.op, variants[name].kernel, axes["tile"]["name"]].append(sample)
    return samples


def main(paths: list[Path]) -> None:
    samples = read(paths)
    for op, path in SPECS.items():
        text = path.read_text("utf-8")
        lines, kernels = text.split("\n"), YAML(typ="safe").load(text)["kernels"]
        for name, placed in YAML().load(text)["kernels"].items():
            for tile in placed["axes"].get("tile", ()):
                found = samples.get((op, name, tile.get("name")), [])
                if len(found) > 2 * len(tile.get("cost", ())):
                    error, resident, cost = fit(kernels[name], dict(tile), found)
                    listed = ", ".join(f"{each:g}" for each in cost)
                    fitted = f"resident: {resident}, cost: [{listed}]"
                    lines[tile.lc.line] = re.sub(r"resident: .*\]", fitted, lines[tile.lc.line])
                    print(f"{op} {name} {tile['name']}: {len(found)} timings, error {error:.0%}")
        path.write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
