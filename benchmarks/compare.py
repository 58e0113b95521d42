"""Every case on both backends, beside each peer, as a table and a plot."""

from collections.abc import Sequence
from pathlib import Path

from .cases import COPY, Case, Link
from .measure import Failed, Timing
from .peers import MODULES, Contender

Results = dict[str, dict[str, Timing]]  # by case, then by contender
BACKENDS = ("vulkan", "wgpu")


def run(cases: Sequence[Case], contenders: Sequence[Contender]) -> tuple[Results, list[str]]:
    """The timings, and what failed."""
    results: Results = {}
    failures = []
    for case in cases:
        row = results[case.name] = {}
        for contender in contenders:
            try:
                if isinstance(case.work, Link):
                    timing = contender.link(case.work, case.links)
                else:
                    timing = contender.model(case.work)
            except Failed as failure:
                failures.append(f"{case.name}: {failure}")
                continue
            row |= {contender.name: timing} if timing else {}
        if isinstance(case.work, Link):
            case.work.release()
        print(
            f"  {case.name}: {', '.join(f'{who} {time}' for who, time in row.items())}", flush=True
        )
    return results, failures


def table(cases: Sequence[Case], results: Results) -> str:
    """Markdown. A ratio is how many times as fast we are."""
    peers = [name for name in MODULES if any(name in row for row in results.values())]
    backends = [name for name in BACKENDS if any(name in row for row in results.values())]
    head = ["case (µs)", *peers, *(f"{b}{part}" for b in backends for part in ("", " against"))]
    lines = [head, ["---"] * len(head)]
    for case in cases:
        row = results[case.name]
        cells = [case.name, *(str(row.get(peer, "")) for peer in peers)]
        for backend in backends:
            cells += [str(row.get(backend, "")), _against(case, backend, cases, results)]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _against(case: Case, backend: str, cases: Sequence[Case], results: Results) -> str:
    row = results[case.name]
    if backend not in row:
        return ""
    ours = row[backend].seconds
    parts = [f"{row[peer].seconds / ours:.2f}x {peer}" for peer in MODULES if peer in row]
    if case.flops:
        rate = case.flops / ours
        share = rate / _matrix_rate(case, cases, results)
        parts.append(f"{rate / 1e12:.3g} TFLOP/s, {share:.0%} of peak")
    elif case.nbytes:
        rate, share = case.nbytes / ours, ""
        if case.name != COPY and backend in results.get(COPY, {}):
            copy = next(other for other in cases if other.name == COPY)
            share = f", {rate * results[COPY][backend].seconds / copy.nbytes:.0%} of copy"
        parts.append(f"{rate / 1e9:.0f} GB/s{share}")
    return ", ".join(parts)


def _matrix_rate(case: Case, cases: Sequence[Case], results: Results) -> float:
    """The best rate that anyone reached in this dtype, on this op or on a matmul."""
    return max(
        other.flops / timing.seconds
        for other in cases
        if other.work.dtype == case.work.dtype and (other is case or "matmul" in other.name)
        for timing in results[other.name].values()
    )


def plot(path: Path, title: str, results: Results) -> None:
    """Each contender's speed as a multiple of ONNX Runtime's."""
    from matplotlib.figure import Figure

    rows = {name: row for name, row in results.items() if "ort" in row}
    labels = {
        "vulkan": ("shaderloom, Vulkan", "#1f5fbf"),
        "wgpu": ("shaderloom, wgpu", "#6fb1f0"),
        "ncnn": ("ncnn, Vulkan", "#d9a441"),
        "torch": ("PyTorch, CUDA", "#b5b5b5"),
    }
    figure = Figure((9, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (who, (label, colour)) in enumerate(labels.items()):
        bars = {
            index + 0.21 * (place - 1.5): row["ort"].seconds / row[who].seconds
            for index, row in enumerate(rows.values())
            if who in row
        }
        if bars:
            drawn = axes.barh(list(bars), list(bars.values()), 0.2, label=label, color=colour)
            axes.bar_label(drawn, fmt="%.1f", fontsize=7, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(
        xscale="log", xlabel="times as fast as ONNX Runtime WebGPU", title=title, xlim=(0.5, None)
    )
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
