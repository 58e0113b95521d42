"""A graph's dispatches as records, a table and a trace."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shaderloom.runtime.backends.protocol import Extent
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error

from .nodes import Value
from .plan import Plan

_HEADINGS = ("#", "op", "variant", "result", "layout", "grid", "barrier")


@dataclass(frozen=True)
class Record:
    """One dispatch."""

    op: str
    fused: tuple[str, ...]  # the other ops whose work it does
    variant: str
    key: int
    grid: Extent
    barrier: bool  # it waits for the dispatches before it
    outputs: tuple[Value, ...]  # none for a conversion or a prepack
    shape: tuple[int, ...]  # of the first output, or else of the first operand
    dtype: str
    layout: str
    seconds: float | None = None  # on the GPU, in a profile
    absorbed: tuple[str, ...] = ()  # the ops that only move, which its loads and stores do

    @property
    def _label(self) -> str:
        label = " + ".join((self.op, *self.fused))
        return f"{label} [{', '.join(dict.fromkeys(self.absorbed))}]" if self.absorbed else label


class Records(list[Record]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [_HEADINGS, *(_cells(index, record) for index, record in enumerate(self))]
        return _table(rows)


class Profile(list[Record]):
    """Records with their times. It prints as a table."""

    @property
    def seconds(self) -> float:
        """The sum over all dispatches, each timed alone."""
        return sum(record.seconds or 0.0 for record in self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that ui.perfetto.dev opens, with the dispatches end to end."""
        events, start = [], 0.0
        for record in self:
            span = (record.seconds or 0.0) * 1e6
            details = {"variant": record.variant, "key": f"{record.key:016x}", "grid": record.grid}
            details |= {"shape": record.shape, "dtype": record.dtype, "layout": record.layout}
            event = {"name": record._label, "ph": "X", "ts": start, "dur": span, "pid": 0, "tid": 0}
            events.append(event | {"args": details})
            start += span
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}), "utf-8")
        except OSError as error:
            raise Error(f"{path}: cannot write the trace: {error.strerror}") from None

    def __repr__(self) -> str:
        total = self.seconds
        rows: list[Sequence[str]] = [(*_HEADINGS, "us", "%")]
        for index, record in enumerate(self):
            seconds = record.seconds or 0.0
            share = 100 * seconds / total if total else 0.0
            rows.append((*_cells(index, record), f"{seconds * 1e6:.1f}", f"{share:.1f}"))
        return _table([*rows, ("", "total", *[""] * 5, f"{total * 1e6:.1f}", "")])


def records(plan: Plan, seconds: Sequence[float] = ()) -> list[Record]:
    found = []
    for index, (task, dispatch) in enumerate(plan.dispatches()):
        choice = task.group.choice
        results = [task.bound[name] for name, _ in choice.call.op.outputs]
        form = (
            plan.values.resolve(flat(results)[0].form) if results else flat(choice.call.inputs)[0]
        )
        names = (choice.call.op.name, *task.fused)
        op, *fused = names[1:] if names[0] == choice.library.chain else names
        found.append(
            Record(
                op=op,
                fused=tuple(fused),
                absorbed=task.absorbed,
                variant=choice.variant.name,
                key=choice.variant.key,
                grid=dispatch.grid,
                barrier=plan.barriers[index],
                outputs=task.outputs,
                shape=form.shape,
                dtype=form.dtype,
                layout=form.layout,
                seconds=seconds[index] if seconds else None,
            )
        )
    return found


def _cells(index: int, record: Record) -> Sequence[str]:
    result, grid = f"{record.dtype}{list(record.shape)}", "x".join(map(str, record.grid))
    waits = "yes" if record.barrier else ""
    return (str(index), record._label, record.variant, result, record.layout, grid, waits)


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first column and those past the headings hold numbers, which go to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if 0 < column < len(_HEADINGS) else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
