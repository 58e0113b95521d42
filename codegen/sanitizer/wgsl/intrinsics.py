"""WGSL's built-in functions that reach memory or other threads."""

from collections.abc import Callable
from functools import partial

import numpy as np

from shaderloom.codegen.sanitizer import atomics
from shaderloom.codegen.sanitizer.machine import Machine
from shaderloom.codegen.sanitizer.memory import Pointer, Texture
from shaderloom.codegen.sanitizer.shadow import Scope
from shaderloom.codegen.sanitizer.subgroups import Lanes, Scan
from shaderloom.codegen.sanitizer.threads import Mask
from shaderloom.codegen.sanitizer.values import Value
from shaderloom.runtime.formats import Array

#: It takes the machine, the mask, the line, and then the call's arguments.
Intrinsic = Callable[..., Value]

_COMBINING: dict[str, np.ufunc] = {
    **{"Add": np.add, "Mul": np.multiply, "Min": np.fmin, "Max": np.fmax},
    **{"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor},
}
_SHUFFLES = {
    **{"subgroupBroadcast": "lane", "subgroupShuffle": "lane", "subgroupShuffleXor": "xor"},
    **{"subgroupShuffleUp": "up", "subgroupShuffleDown": "down", "quadBroadcast": "quad"},
}
_SWAPS = {"quadSwapX": 1, "quadSwapY": 2, "quadSwapDiagonal": 3}


def _in_subgroup(operation: Callable[..., Value]) -> Intrinsic:
    return lambda machine, mask, line, *given: operation(Lanes(machine, mask, line), *given)


def _combining(how: np.ufunc, scan: Scan) -> Intrinsic:
    return _in_subgroup(lambda lanes, value: lanes.combine(how, value, scan))


def _shuffling(source: str, *fixed: Array) -> Intrinsic:
    return _in_subgroup(lambda lanes, *given: lanes.shuffle(source, *given, *fixed))


def _updating(how: atomics.Combine) -> Intrinsic:
    return lambda machine, mask, line, to, value: atomics.update(
        machine, mask, line, to, how, value
    )


def _subtract(machine: Machine, mask: Mask, line: int, pointer: Pointer, value: Array) -> Array:
    return atomics.update(machine, mask, line, pointer, np.add, -value)


def _compare_exchange(
    machine: Machine, mask: Mask, line: int, pointer: Pointer, expected: Array, new: Array
) -> Value:
    found = atomics.compare_exchange(machine, mask, line, pointer, expected, new)
    return [found, found == expected]


def _barrier(scope: Scope, space: str, machine: Machine, mask: Mask, line: int) -> None:
    machine.barrier(mask, line, scope, shared=space == "workgroup", storage=space == "storage")


def _uniform_load(machine: Machine, mask: Mask, line: int, pointer: Pointer) -> Value:
    _barrier(Scope.WORKGROUP, "workgroup", machine, mask, line)
    value = pointer.load(machine, mask, line)
    _barrier(Scope.WORKGROUP, "workgroup", machine, mask, line)
    return value


def _load_texel(machine: Machine, mask: Mask, line: int, texture: Texture, *at: Array) -> Array:
    return texture.load(machine, mask, line, *at)


def _store_texel(machine: Machine, mask: Mask, line: int, texture: Texture, *rest: Array) -> None:
    texture.store(machine, mask, line, *rest)


INTRINSICS: dict[str, Intrinsic] = {
    **{f"subgroup{name}": _combining(how, "reduce") for name, how in _COMBINING.items()},
    **{
        f"subgroupInclusive{name}": _combining(_COMBINING[name], "inclusive") for name in _COMBINING
    },
    **{
        f"subgroupExclusive{name}": _combining(_COMBINING[name], "exclusive") for name in _COMBINING
    },
    **{name: _shuffling(source) for name, source in _SHUFFLES.items()},
    **{name: _shuffling("xor", np.array([bits])) for name, bits in _SWAPS.items()},
    "subgroupAll": _combining(np.logical_and, "reduce"),
    "subgroupAny": _combining(np.logical_or, "reduce"),
    "subgroupBallot": _in_subgroup(Lanes.ballot),
    "subgroupElect": _in_subgroup(Lanes.elect),
    "subgroupBroadcastFirst": _in_subgroup(
        lambda lanes, a: lanes.shuffle("lane", a, lanes.first())
    ),
    **{f"atomic{name}": _updating(how) for name, how in _COMBINING.items() if name != "Mul"},
    **dict.fromkeys(("atomicExchange", "atomicStore"), _updating(atomics.exchange)),
    "atomicSub": _subtract,
    "atomicCompareExchangeWeak": _compare_exchange,
    "atomicLoad": lambda machine, mask, line, at: at.load(machine, mask, line, "atomically reads"),
    "workgroupBarrier": partial(_barrier, Scope.WORKGROUP, "workgroup"),
    "storageBarrier": partial(_barrier, Scope.WORKGROUP, "storage"),
    "textureBarrier": partial(_barrier, Scope.WORKGROUP, "storage"),
    "subgroupBarrier": partial(_barrier, Scope.SUBGROUP, "workgroup"),
    "workgroupUniformLoad": _uniform_load,
    "arrayLength": lambda machine, mask, line, array: array.length(),
    "textureLoad": _load_texel,
    "textureStore": _store_texel,
    "textureDimensions": lambda machine, mask, line, texture, *level: texture.size(),
    "textureNumLevels": lambda machine, mask, line, texture: np.ones(1, np.uint32),
}
