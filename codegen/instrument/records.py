"""The buffer to which an instrumented shader appends, and the reading of it.

Its first word counts the records, with those that found no room. Each record has its site's number,
its line, the thread's workgroup and index, and the bits of its values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shaderloom.runtime.formats import Bytes

CAPACITY = 4096
MOST_VALUES = 8
HEAD_WORDS, RECORD_WORDS = 4, 6 + MOST_VALUES
BYTES = 4 * (HEAD_WORDS + CAPACITY * RECORD_WORDS)

_SENT_AS = {"u32": np.uint32, "i32": np.int32, "f32": np.float32, "f16": np.float32}


@dataclass(frozen=True)
class Site:
    """A place that makes records, and the scalar type of each of their values.

    One of the kind "bounds" is an access that was dropped or clamped. Its label says what it does
    to what, as in "reads `x_data`", and its values are its indices or coordinates.
    """

    kind: str
    line: int
    label: str
    scalars: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    site: Site
    line: int  # the site's, but for a stray access, whose site serves many lines
    group: tuple[int, int, int]  # as it was dispatched, so a folded grid is still folded
    local_index: int
    values: tuple[int | float | bool, ...]


def decode(data: Bytes, sites: Sequence[Site]) -> tuple[list[Record], int]:
    """The records, thread by thread and each thread's in order, and how many found no room."""
    words = data[:BYTES].view(np.uint32)
    count = min(int(words[0]), CAPACITY)
    records = []
    for row in words[HEAD_WORDS:][: count * RECORD_WORDS].reshape(count, RECORD_WORDS):
        number, line, x, y, z, local_index = row[:6].tolist()
        values = tuple(
            bool(word) if scalar == "bool" else word.view(_SENT_AS[scalar]).item()
            for scalar, word in zip(sites[number].scalars, row[6:], strict=False)
        )
        records.append(Record(sites[number], line, (x, y, z), local_index, values))
    records.sort(key=lambda record: (record.group[::-1], record.local_index))
    return records, int(words[0]) - count
