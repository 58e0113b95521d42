"""Whole models from PyTorch's ONNX export, beside PyTorch under a CUDA graph and ONNX Runtime."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import torch

import shaderloom as sl

from .. import measure, peers
from ..measure import Failed, Timing
from ..peers.torch_cuda import captured
from . import networks


@dataclass(frozen=True)
class Row:
    model: str
    dtype: str
    backend: str
    time: Timing
    dispatches: int
    first: float  # seconds from the file to the first result
    peers: dict[str, Timing]

    def against(self, peer: str) -> float | None:
        return self.peers[peer].seconds / self.time.seconds if peer in self.peers else None


def rows(
    name: str, folder: Path, devices: Sequence[sl.Device], others: dict[str, Any]
) -> Iterator[Row]:
    network, x = networks.load(name, folder)
    path, feeds = folder / f"{name}.onnx", {"x": x.numpy()}
    if "torch" in others:
        network, x = network.cuda(), x.cuda()
        if x.dim() == 4:
            network, x = (each.to(memory_format=torch.channels_last) for each in (network, x))
    expected = network(x).double().cpu().numpy()
    for dtype in ("f32", "f16"):
        times, tolerance = {}, 1e-3
        if dtype == "f16":
            network, x = network.half(), x.half() if x.is_floating_point() else x
            # Random weights can magnify rounding, and PyTorch's own f16 shows by how much.
            error = np.linalg.norm(network(x).double().cpu().numpy() - expected)
            tolerance = max(2e-2, 2 * float(error / np.linalg.norm(expected)))
        if "torch" in others:
            times["torch"] = measure.whole(captured(lambda net=network, x=x: net(x)))
        if "ort" in others and dtype == "f32":
            try:
                run = others["ort"].runner(onnx.load(path), feeds)
                measure.verify("ONNX Runtime", run(), expected, 1e-2)
                times["ort"] = measure.whole(run)
            except Failed as failure:
                print(f"  {name}: {failure}")
        for device in devices:
            if dtype == "f32" or "f16" in device.info.features:
                start = time.perf_counter()
                with sl.load_onnx(path, device, precision=dtype) as graph:
                    (result,) = graph.run(feeds).values()
                    first, backend = time.perf_counter() - start, device.info.backend
                    measure.verify(f"{dtype} on {backend}", result, expected, tolerance)
                    device.wait(pipelines=True)
                    ours = measure.whole(lambda graph=graph: graph.run(feeds))
                    yield Row(name, dtype, backend, ours, len(graph.plan()), first, times)


def table(found: Sequence[Row]) -> str:
    head = "model | dtype | µs | PyTorch | ratio | ONNX Runtime | ratio | dispatches | first, s"
    lines = [f"| {head} |", "|---" * 9 + "|"]
    for row in found:
        cells = [row.model, row.dtype, str(row.time)]
        for peer in ("torch", "ort"):
            ratio = row.against(peer)
            cells += [str(row.peers[peer]), f"{ratio:.2f}"] if ratio else ["", ""]
        lines.append(f"| {' | '.join(cells)} | {row.dispatches} | {row.first:.1f} |")
    for dtype in ("f32", "f16"):
        if ratios := [r for row in found if row.dtype == dtype and (r := row.against("torch"))]:
            mean, worst = geometric_mean(ratios), min(ratios)
            lines.append(f"\n{dtype} against PyTorch: geometric mean {mean:.2f}, worst {worst:.2f}")
    return "\n".join(lines)


def main(
    devices: Sequence[sl.Device], wanted: Sequence[str], pattern: str, small: bool, folder: Path
) -> bool:
    """Print the report, and tell whether every result was right."""
    names = [n for n in (networks.SMALL if small else networks.LARGE) if fnmatchcase(n, pattern)]
    networks.export_missing(names, folder)
    others = {peer.name: peer for peer in peers.installed({"torch", "ort"} & set(wanted))}
    found: list[Row] = []
    passed = True
    for name in names:
        try:
            with torch.no_grad():
                found += rows(name, folder, devices, others)
        except (Failed, sl.Error) as failure:
            print(f"FAILED {name}: {failure}", file=sys.stderr)
            passed = False
    for device in devices:
        print(f"\nModels on {device.info.backend}:\n")
        print(table([row for row in found if row.backend == device.info.backend]))
    return passed
