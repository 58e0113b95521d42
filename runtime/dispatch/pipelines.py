"""Pipelines, built on first use from the generated shaders and cached by key."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from shaderloom.runtime.backends.protocol import Backend, DeviceInfo, Pipeline, PipelineSource, Slot
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Binding, Variant

from . import bypass
from .launches import Choice, Dispatch, texture_type
from .threads import Background, parallel_map

CACHED_PIPELINES = 512
#: So that one shader, run with ever new constants, does not push out all the others.
PIPELINES_OF_A_SHADER = 64

_Key = tuple[object, ...]  # a shader's key, then what it is specialized with


def _slot(variant: Variant, binding: Binding) -> Slot:
    if texture := texture_type(variant, binding):
        return Slot(binding.binding, True, binding.writable, binding.dtype, texture.dimensions)
    return Slot(binding.binding, False, binding.writable, binding.dtype)


def _key(dispatch: Dispatch) -> _Key:
    return dispatch.step.key, dispatch.constants


def _general(dispatch: Dispatch) -> Dispatch:
    """The same dispatch, reading as params what its step specializes later."""
    later = dispatch.step.later
    constants = (
        each._replace(value=0) if each.id in later else each for each in dispatch.constants
    )
    return replace(dispatch, constants=tuple(constants))


class Pipelines:
    """The most recently used are kept. Any other lives while a command or program refers to it.

    A caller in a `hurry` does not wait for a pipeline that is slow to build. That is built in the
    background, and meanwhile the caller gets the general one, whose results are the same.
    """

    def __init__(self, backend: Backend, owner: object) -> None:
        self._backend = backend
        self._recent: OrderedDict[_Key, Pipeline] = OrderedDict()
        self._alive: WeakValueDictionary[_Key, Pipeline] = WeakValueDictionary()
        self.background = Background[_Key, Pipeline](owner)
        #: A software driver compiles at the first dispatch, so threads gain it nothing.
        self.threaded = backend.info.kind != "cpu"
        self.built = 0

    def __len__(self) -> int:
        return len(self._alive)

    def get(self, choice: Choice, dispatch: Dispatch, *, hurry: bool = False) -> Pipeline:
        key = _key(dispatch)
        if (pipeline := self._recent.get(key)) is not None:
            self._recent.move_to_end(key)
            return pipeline
        if hurry and self._deferred(choice, dispatch):
            return self.get(choice, _general(dispatch))
        return self._admit(key, self._find_or_build(choice, dispatch))

    def build_all(self, choices: Iterable[Choice]) -> list[Pipeline]:
        return self.get_all((choice, each) for choice in choices for each in choice.dispatches)

    def get_all(
        self, dispatches: Iterable[tuple[Choice, Dispatch]], *, hurry: bool = False
    ) -> list[Pipeline]:
        """The pipeline of each. A driver builds a pipeline on one core, so all are used."""
        keys, wanted = [], dict[_Key, tuple[Choice, Dispatch]]()
        for choice, dispatch in dispatches:
            if hurry and self._deferred(choice, dispatch):
                dispatch = _general(dispatch)
            keys.append(key := _key(dispatch))
            wanted[key] = choice, dispatch
        found = {key: pipeline for key in wanted if (pipeline := self._alive.get(key))}
        missing = [key for key in wanted if key not in found]
        each = parallel_map if self.threaded and len(missing) > 1 else map
        built = each(lambda key: self._find_or_build(*wanted[key]), missing)
        found |= zip(missing, built, strict=True)
        admitted = {key: self._admit(key, found[key]) for key in wanted}
        return [admitted[key] for key in keys]

    def get_raw(self, source: PipelineSource) -> Pipeline:
        """The pipeline of a shader that is in no library."""
        key = (source.key, source.constants, source.slots)
        if (pipeline := self._recent.get(key)) is None:
            return self._admit(key, self._alive.get(key) or self._create(source))
        self._recent.move_to_end(key)
        return pipeline

    def _deferred(self, choice: Choice, dispatch: Dispatch) -> bool:
        """Whether the pipeline is left to the background, and is not there yet."""
        if not (dispatch.step.later and self.threaded):
            return False
        for key, pipeline in self.background.collect():
            self._admit(key, pipeline)
        if (key := _key(dispatch)) in self._alive:
            return False
        return self.background.pending(key, partial(self._build, choice, dispatch))

    def _find_or_build(self, choice: Choice, dispatch: Dispatch) -> Pipeline:
        key = _key(dispatch)
        return self._alive.get(key) or self.background.take(key) or self._build(choice, dispatch)

    def _admit(self, key: _Key, pipeline: Pipeline) -> Pipeline:
        recent = self._recent
        if key in recent:
            recent.move_to_end(key)
            return recent[key]
        self._backend.release_pipelines()
        self._alive[key] = recent[key] = pipeline
        for other in [other for other in recent if other[0] == key[0]][:-PIPELINES_OF_A_SHADER]:
            del recent[other]
        while len(recent) > CACHED_PIPELINES:
            recent.popitem(last=False)
        return pipeline

    def _create(self, source: PipelineSource) -> Pipeline:
        pipeline = self._backend.create_pipeline(source)
        self.built += 1
        return pipeline

    def _build(self, choice: Choice, dispatch: Dispatch) -> Pipeline:
        return self._create(pipeline_source(choice, dispatch, self._backend.info))


def pipeline_source(choice: Choice, dispatch: Dispatch, device: DeviceInfo) -> PipelineSource:
    choice = dispatch.origin or choice
    step, vulkan = dispatch.step, device.backend == "vulkan"
    path = choice.library.shader(choice.call.op.name, step, "spv" if vulkan else "wgsl")
    try:
        code = path.read_bytes()
    except OSError as error:
        raise Error(f"{path}: {error.strerror}. Run `shaderloom generate` again.") from None
    if choice.variant.runs_program and not choice.call.op.plain:
        code = bypass.bypassed_spirv(code) if vulkan else bypass.bypassed_wgsl(code)
    return PipelineSource(
        label=step.name,
        key=step.key,
        code=code,
        slots=tuple(_slot(choice.variant, b) for b in step.bindings),
        params_binding=step.params_binding,
        params_bytes=len(dispatch.params),
        constants=dispatch.constants,
        workgroup=dispatch.workgroup,
        requires=frozenset(choice.variant.requires),
    )
