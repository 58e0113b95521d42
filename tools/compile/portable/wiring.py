"""The commands of a structure, with barriers between them, on resources that they share."""

from math import prod
from typing import Any

from shaderloom.runtime.formats import Form

from .primitives import dimensions_of, element_bytes, texels
from .records import FAULTS, PACKED, STORED, WORK, Resource, Structure, Wiring


def room(form: Form) -> Any:
    """The bytes of a buffer, padding included, and the texels of a texture."""
    if dimensions_of(form.layout) > 1:
        return (0, texels(form.shape, form.layout))
    nbytes = prod(form.shape) * element_bytes(form.dtype)
    return (max(-(-nbytes // 16) * 16, 16), (0, 0, 0))


def wire(structure: Structure, stored: Any, recipes: Any, forms: Any) -> Wiring:
    """`recipes` has the tensors and works of each kind. `forms` has all of their forms."""
    tensors = [
        _resource(WORK, forms, block, "")
        if block >= 0
        else Resource(STORED, stored[-1 - block][1], 0, stored[-1 - block][0], None, [])
        for block in structure.blocks
    ]
    starts = [(len(structure.forms), 0)]
    for own, works in recipes:
        starts.append((starts[-1][0] + len(own), starts[-1][1] + len(works)))
    commands: list[Any] = []
    packs: list[Any] = []
    shared: list[int] = []
    for kind, *places in structure.calls:
        (own, works), (first_form, first_step) = recipes[kind], starts[kind]
        known = len(tensors)
        for local in range(len(places), len(own)):
            role, detail = own[local][0], own[local][1]
            key = f"{detail}" if role == FAULTS else f"{len(tensors)}"
            if role == PACKED:
                key = f"{tensors[places[detail[0]]].key} {detail[1:]}"
            found = [i for i in shared if tensors[i].key == key] if detail else []
            places.append(found[0] if found else len(tensors))
            if not found:
                shared += [len(tensors)] if detail else []
                tensors.append(_resource(role, forms, first_form + local, key, detail))
        for step, (bindings, pack) in enumerate(works, first_step):
            bound = [(places[local] if local >= 0 else -1, writes) for local, writes in bindings]
            if pack < 0:
                commands.append((step, bound))
            elif places[pack] >= known:
                if not packs or packs[-1][0] != places[pack]:
                    packs.append((places[pack], []))
                packs[-1][1].append((step, bound))
    uploads = [block for block, _ in structure.uploads]
    waves = _waves(commands, len(tensors))
    lives = _lives(
        commands, waves, tensors, [*structure.fed, *uploads], [*uploads, *structure.results]
    )
    resources, homes = _house(tensors, lives, forms)
    homes.append(-1)  # for the index -1
    return Wiring(
        resources,
        [
            (step, [homes[i] for i, _ in bound], place > 0 and waves[place] != waves[place - 1])
            for place, (step, bound) in enumerate(commands)
        ],
        [
            (homes[result], [(step, [homes[i] for i, _ in bound], True) for step, bound in own])
            for result, own in packs
        ],
        [homes[block] for block in structure.fed],
        [homes[block] for block in uploads],
        [homes[block] for block in structure.results],
    )


def _resource(role: int, forms: Any, form: int, key: str, detail: Any = None) -> Resource:
    dtype, dimensions = forms[form].dtype, dimensions_of(forms[form].layout)
    return Resource(role, dtype, dimensions, key, detail if role == FAULTS else None, [form])


def _waves(commands: Any, count: int) -> list[int]:
    """For each command, how many barriers come before it."""
    read, written, wave, waves = [-1] * count, [-1] * count, 0, []
    for _, bound in commands:
        used = [(tensor, writes) for tensor, writes in bound if tensor >= 0]
        if any(written[i] == wave or (writes and read[i] == wave) for i, writes in used):
            wave += 1
        for tensor, writes in used:
            (written if writes else read)[tensor] = wave
        waves.append(wave)
    return waves


def _lives(commands: Any, waves: Any, tensors: Any, fed: Any, kept: Any) -> Any:
    """For each wave, the working tensors that it is the first to use, and those it is the last."""
    end = (waves[-1] if waves else 0) + 1
    first, last = [-1] * len(tensors), [-1] * len(tensors)
    uses = [(tensor, 0) for tensor in fed]
    for wave, (_, bound) in zip(waves, commands, strict=True):
        for tensor, _ in bound:
            uses.append((tensor, wave))
    for tensor, wave in [*uses, *[(tensor, end) for tensor in kept]]:
        if tensor >= 0:
            first[tensor] = wave if first[tensor] < 0 else first[tensor]
            last[tensor] = wave
    lives: Any = [([], []) for _ in range(end + 1)]
    for index, tensor in enumerate(tensors):
        if tensor.role == WORK and first[index] >= 0:
            lives[first[index]][0].append(index)
            lives[last[index]][1].append(index)
    return lives


def _house(tensors: Any, lives: Any, forms: Any) -> Any:
    """The resources, and each tensor's. Those whose lives do not overlap share one."""
    resources: list[Resource] = []
    homes = [-1] * len(tensors)
    sizes: list[int] = []
    pools: list[str] = []
    free: list[int] = []
    for born, ended in lives:
        for size, index in sorted([(_size(tensors[i], forms), i) for i in born], reverse=True):
            tensor = tensors[index]
            pool = "" if tensor.dimensions == 1 else f"{tensor.dtype} {tensor.dimensions}D "
            # The smallest that is large enough, or else the largest.
            fits = [(sizes[i] < size, abs(sizes[i] - size), i) for i in free if pools[i] == pool]
            home = min(fits)[2] if fits else len(resources)
            if not fits:
                key = f"{pool}work {len([other for other in pools if other == pool])}"
                resources.append(Resource(WORK, tensor.dtype, tensor.dimensions, key, None, []))
                sizes.append(0)
                pools.append(pool)
            free = [other for other in free if other != home]
            homes[index], sizes[home] = home, max(sizes[home], size)
            if tensor.members[0] not in resources[home].members:
                resources[home].members.append(tensor.members[0])
        free += [homes[index] for index in ended]
    for index, tensor in enumerate(tensors):
        if tensor.role != WORK:
            homes[index] = len(resources)
            resources.append(tensor)
    return resources, homes


def _size(tensor: Resource, forms: Any) -> int:
    nbytes, extent = room(forms[tensor.members[0]])
    size: int = nbytes or prod(extent)
    return size
