"""Fit the tiles' `cost` and `resident` in matmul.yaml and conv2d.yaml to measured times.

    python -m benchmarks shapes --seed 1 --save timings.json
    python -m benchmarks.costs timings.json

It prints each tile's numbers. Judge the new rules with another seed than they were fitted on.
"""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.generated import LIBRARY

LAUNCH = 3.0  # µs that every variant pays, and that the scores leave out


@dataclass(frozen=True)
class Sample:
    load: int  # workgroups on the busiest multiprocessor
    rounds: int
    micros: float  # less the launch, and split-K's second step


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _product(shape: dict[str, Any]) -> tuple[int, int, int]:
    """The rows, depth and columns."""
    (first, second), attrs = shape["inputs"], dict(shape["attrs"])
    if shape["op"] == "matmul":
        return first[0], first[1], second[0 if attrs["transpose_b"] else 1]
    rows = first[0] * _ceil_div(first[2], attrs["stride"]) ** 2
    return rows, _ceil_div(second[1], 4) * 4 * second[2] ** 2, second[0]


def _sample(shape: dict[str, Any], kernel: str, tile: Any, micros: float, cores: int) -> Sample:
    """The specs' estimate, taken apart."""
    rows, depth, columns = _product(shape)
    tiles = _ceil_div(rows, tile["m"]) * _ceil_div(columns, tile["n"])
    if "split" in kernel:
        aim = min(cores * tile["resident"] // tiles, depth // (2 * tile["k"]), 32)
        chunk = _ceil_div(_ceil_div(depth, max(aim, 2)), tile["k"]) * tile["k"]
        splits, depth = _ceil_div(depth, chunk), chunk
        tiles *= splits
        micros -= 3.2 + splits * (0.05 + rows * columns * 0.0003 / cores)
    if kernel == "padded":
        micros -= 6 + (rows + columns) * depth * 0.00025 / cores
    return Sample(_ceil_div(tiles, cores), _ceil_div(depth, tile["k"]), max(micros - LAUNCH, 0.1))


def fit(samples: list[Sample], residents: list[int]) -> tuple[float, int, list[float]]:
    """The relative error, `resident` and `cost` that suit the samples best."""
    load, rounds, micros = np.array([(s.load, s.rounds, s.micros) for s in samples]).T
    weight = 1 / (micros + 2 * LAUNCH)
    fits = []
    for resident in residents:
        for edge in np.arange(0, 20, 0.25):
            terms = (
                np.stack([load, np.ceil(load / resident)], 1) * ((rounds + edge) * weight)[:, None]
            )
            cost = np.linalg.lstsq(terms, micros * weight)[0]
            if cost.min() < 0:
                cost = np.array([np.linalg.lstsq(terms[:, :1], micros * weight)[0][0], 0])
            error = float(np.sqrt(np.mean((terms @ cost - micros * weight) ** 2)))
            fits.append((error, resident, [*map(float, cost.round(3)), float(edge)]))
    return min(fits)


def fit_all(paths: list[Path]) -> dict[tuple[str, str, str, bool], tuple[float, int, list[float]]]:
    """By op, kernel, tile and whether the loads are vectors."""
    variants = {v.name: v for op in ("matmul", "conv2d") for v in LIBRARY.variants(op)}
    samples: dict[tuple[str, str, str, bool], list[Sample]] = defaultdict(list)
    residents = {}
    for path in paths:
        saved = json.loads(path.read_bytes())
        for record in saved["records"]:
            shape = record["shape"]
            for name, seconds in record["seconds"].items():
                variant = variants.get(name)
                if variant is None or "cost" not in (tile := variant.axes.get("tile", {})):
                    continue
                key = (shape["op"], variant.kernel, tile["name"], variant.axes.get("vector", True))
                cores = saved["multiprocessors"]
                samples[key].append(_sample(shape, variant.kernel, tile, seconds * 1e6, cores))
                # With split-K, `resident` also sets the number of parts, so it stays as measured.
                residents[key] = [tile["resident"]] if "split" in variant.kernel else [*range(1, 9)]
    return {key: fit(found, residents[key]) for key, found in sorted(samples.items())}


if __name__ == "__main__":
    for (op, kernel, tile, vector), (error, resident, cost) in fit_all(
        [*map(Path, sys.argv[1:])]
    ).items():
        name = f"{op} {kernel} {tile}{'' if vector else ' novector'}"
        print(f"{name:48} resident: {resident}, cost: {cost}  (error {error:.0%})")
