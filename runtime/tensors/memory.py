"""Device memory: who holds what, and a bounded pool of what was let go."""

import weakref
from collections import deque
from collections.abc import Sequence
from math import prod
from operator import le
from typing import Any

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import Backend, Extent, Program, Resource, Span
from shaderloom.runtime.errors import Error, OutOfMemory
from shaderloom.runtime.faults import Faults
from shaderloom.runtime.formats import DTYPES, TEXTURE_LIMITS, TEXTURES, Array, Form, TextureType

POOL_BYTES = 256 << 20  # or twice what is live, if that is more
POOL_ITEMS = 1024
GROWTH = 2  # storage that is outgrown grows by at least this factor
POISON = 0xFF  # a NaN in every float type

#: What makes two resources interchangeable: a buffer's bytes, or a texture's extent and type.
Kind = int | tuple[Extent, TextureType]


def bytes_of(kind: Kind) -> int:
    return kind if isinstance(kind, int) else prod(kind[0]) * DTYPES[kind[1].dtype].texel.nbytes


def least_kind(texture: TextureType | None) -> Kind:
    """The smallest texture of a type, or for None the smallest buffer."""
    return ((1, 1, 1), texture) if texture else 16


def fits(form: Form, kind: Kind) -> bool:
    """Whether storage of this kind can hold a tensor, in its first bytes or at its origin."""
    if isinstance(kind, int):
        return form.layout not in TEXTURES and form.nbytes <= kind
    extent = form.extent
    return extent is not None and form.texture == kind[1] and all(map(le, extent, kind[0]))


class Storage:
    """A buffer or texture. It goes back to the pool when the last tensor over it is dropped."""

    __slots__ = ("__weakref__", "derived", "kind", "resource", "sharers")

    def __init__(self, resource: Resource, kind: Kind) -> None:
        self.resource, self.kind = resource, kind
        self.derived: dict[Any, Any] = {}  # its prepacked forms, until its contents change
        self.sharers: set[weakref.ref[Any]] | None = None  # its tensors, once one has a view


class Memory:
    def __init__(self, backend: Backend, faults: Faults | None = None) -> None:
        self.backend, self.faults = backend, faults or Faults(backend)
        self.allocations = 0
        self.poison = False  # fill new storage and padding with NaN, so that a check sees them
        self._live_bytes = self._pooled_bytes = 0
        self._lent: dict[weakref.ref[Storage], tuple[Kind, Resource]] = {}
        self._released: deque[weakref.ref[Storage]] = deque()
        self.resizes = 0  # of tensors; graphs look at their state when it moves
        self._programs: dict[weakref.ref[Any], list[Program]] = {}  # by their owner
        self.dropped: deque[weakref.ref[Any]] = deque()  # the owners that are gone
        self._kinds: dict[Form, Kind] = {}  # of recent forms, as every eager call asks
        self._pool: dict[Kind, list[Resource]] = {}
        self._placeholders: dict[TextureType | None, Resource] = {}

    @property
    def live_bytes(self) -> int:
        self.collect()
        self._live_bytes = sum(resource.nbytes for _, resource in self._lent.values())
        return self._live_bytes

    def allocate(self, form: Form) -> Storage:
        if (kind := self._kinds.get(form)) is None:
            if len(self._kinds) >= POOL_ITEMS:
                self._kinds.clear()
            kind = self._kinds[form] = self.kind(form)
        return self.take(kind)

    def take(self, kind: Kind) -> Storage:
        if self._released or self.dropped:
            self.collect()
        if spare := self._pool.get(kind):
            resource = spare.pop()
            self._pooled_bytes -= resource.nbytes
            if not spare:
                del self._pool[kind]
        else:
            resource = self._create(kind)
        self.allocations += 1
        self._live_bytes += resource.nbytes
        storage = Storage(resource, kind)
        # Storage is dropped on any thread. This callback takes no lock and runs no Python, in which
        # a Ctrl-C would be lost.
        self._lent[weakref.ref(storage, self._released.append)] = (kind, resource)
        if self.poison:
            extent = None if isinstance(kind, int) else kind[0]
            self.backend.write(resource, np.full(bytes_of(kind), POISON, np.uint8), extent)
        return storage

    def write(self, storage: Storage, array: Array, form: Form) -> None:
        storage.derived.clear()
        if array.size:
            data = formats.pack(array, form, POISON if self.poison else 0)
            self.backend.write(storage.resource, data, form.extent)

    def read(self, storage: Storage, form: Form, *, raise_faults: bool = True) -> Array:
        return self.read_all([(storage, form)], raise_faults=raise_faults)[0]

    def read_all(
        self, tensors: Sequence[tuple[Storage, Form]], *, raise_faults: bool = True
    ) -> list[Array]:
        """Several tensors share a submission and a wait."""
        spans = [
            Span(storage.resource, nbytes + -nbytes % 4, form.extent)
            for storage, form in tensors
            if (nbytes := form.nbytes)
        ]
        if not spans and raise_faults:
            self.faults.check()
        reader = self.faults if raise_faults else self.backend
        data = iter(reader.read_all(spans) if spans else ())
        return [
            np.empty(form.shape, DTYPES[form.dtype].numpy)
            if 0 in form.shape
            else formats.unpack(next(data), form)
            for _, form in tensors
        ]

    def copy(self, source: Storage, target: Storage, form: Form) -> None:
        target.derived.clear()
        if nbytes := form.nbytes:
            self.backend.copy(source.resource, target.resource, nbytes + -nbytes % 4, form.extent)

    def zero(self, storage: Storage, form: Form, start: int) -> None:
        """Clear a buffer's bytes from `start` to the end of `form`, or a texture's texels."""
        storage.derived.clear()
        backend, resource, end = self.backend, storage.resource, form.nbytes
        if start >= end:
            return
        if form.extent:
            backend.write(resource, np.zeros(end, np.uint8), form.extent)
            return
        first = start - start % 4
        data = np.zeros(end + -end % 4 - first, np.uint8)
        if kept := start % 4:  # the last elements share a word with the first new ones
            data[:kept] = backend.read(resource, 4, offset=first)[:kept]
        backend.write(resource, data, offset=first)

    def placeholder(self, texture: TextureType | None) -> Resource:
        """What to bind for an optional input that was left out."""
        if texture not in self._placeholders:
            self._placeholders[texture] = self._create(least_kind(texture))
        return self._placeholders[texture]

    def destroy_after(self, owner: object, programs: list[Program]) -> None:
        """Destroy whatever programs are in this list, once their owner has been dropped."""
        self._programs[weakref.ref(owner, self.dropped.append)] = programs

    def collect(self) -> None:
        """Pool what was dropped. The queue is in order, so it can be handed out again at once."""
        while self.dropped:
            for program in self._programs.pop(self.dropped.popleft()):
                program.destroy()
        if not self._released:
            return
        while self._released:
            kind, resource = self._lent.pop(self._released.popleft())
            self._pool.setdefault(kind, []).append(resource)
            self._live_bytes -= resource.nbytes
            self._pooled_bytes += resource.nbytes
        self._trim(max(POOL_BYTES, 2 * self._live_bytes))

    def trim(self) -> None:
        """Give the pool back to the driver."""
        self.collect()
        self._trim(0)

    def _trim(self, limit: int) -> None:
        while self._pooled_bytes > limit or len(self._pool) > POOL_ITEMS:
            if not self._pool:  # the count was interrupted once
                self._pooled_bytes = 0
                return
            for resource in self._pool.pop(next(iter(self._pool))):
                self._pooled_bytes -= resource.nbytes
                self.backend.destroy(resource)

    def grown(self, old: Kind, form: Form, factor: int = GROWTH) -> Kind:
        """What replaces storage that a tensor has outgrown. It still holds all that `old` did."""
        new, info = self.kind(form), self.backend.info
        if isinstance(old, int) and isinstance(new, int):
            most = min(info.max_binding_bytes, info.max_buffer_bytes) // 16 * 16
            return max(new, min(old * factor, most))
        if isinstance(old, int) or isinstance(new, int):
            return new
        longest = getattr(info, TEXTURE_LIMITS[new[1].dimensions])
        width, height, depth = (
            had if side <= had else max(side, min(had * factor, longest))
            for had, side in zip(old[0], new[0], strict=True)
        )
        return (width, height, depth), new[1]

    def kind(self, form: Form) -> Kind:
        if (extent := form.extent) and (texture := form.texture):
            width, height, depth = (max(side, 1) for side in extent)
            return (width, height, depth), texture
        nbytes, limit = max(form.nbytes, 1), self.backend.info.max_buffer_bytes // 16 * 16
        if nbytes > limit:
            raise Error(
                f"{form.dtype}{list(form.shape)} is past max_buffer_bytes = {limit}: "
                "split it into several tensors, or use a smaller dtype"
            )
        # Sixteen sizes to each doubling: little waste, and near sizes share their buffers.
        step = max(1 << max(nbytes.bit_length() - 5, 0), 16)
        return min(nbytes + -nbytes % step, limit)

    def _create(self, kind: Kind, *, retry: bool = True) -> Resource:
        try:
            if isinstance(kind, int):
                return self.backend.create_buffer(kind)
            return self.backend.create_texture(kind[0], *kind[1])
        except OutOfMemory:
            if not retry:
                raise
        self._trim(0)
        self.backend.wait()
        return self._create(kind, retry=False)
