"""Pipelines, built on first use from the generated shaders and cached by key."""

from collections import OrderedDict
from collections.abc import Iterable
from weakref import WeakValueDictionary

from shaderloom.runtime.backends.protocol import Backend, Pipeline, PipelineSource, Slot
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Binding, Variant

from .launches import Choice, Dispatch, texture_type

CACHED_PIPELINES = 512
#: So that one shader, run with ever new constants, does not push out all the others.
PIPELINES_OF_A_SHADER = 64

_Key = tuple[object, ...]  # a shader's key, then what it is specialized with


def _slot(variant: Variant, binding: Binding) -> Slot:
    if texture := texture_type(variant, binding):
        return Slot(binding.binding, True, binding.writable, binding.dtype, texture.dimensions)
    return Slot(binding.binding, False, binding.writable, binding.dtype)


class Pipelines:
    """The most recently used are kept. Any other lives while a command or program refers to it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._recent: OrderedDict[_Key, Pipeline] = OrderedDict()
        self._alive: WeakValueDictionary[_Key, Pipeline] = WeakValueDictionary()
        self.built = 0

    def __len__(self) -> int:
        return len(self._alive)

    def get(self, choice: Choice, dispatch: Dispatch) -> Pipeline:
        key = (dispatch.step.key, dispatch.constants)
        if (pipeline := self._recent.get(key)) is None:
            return self._admit(key, self._alive.get(key) or self._build(choice, dispatch))
        self._recent.move_to_end(key)
        return pipeline

    def build_all(self, choices: Iterable[Choice]) -> list[Pipeline]:
        """The pipelines of many choices. A driver builds each on one core, so all are used."""
        from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

        wanted: dict[_Key, tuple[Choice, Dispatch]] = {
            (dispatch.step.key, dispatch.constants): (choice, dispatch)
            for choice in choices
            for dispatch in choice.dispatches
        }

        def find_or_build(key: _Key) -> Pipeline:
            return self._alive.get(key) or self._build(*wanted[key])

        # A software driver compiles at the first dispatch, so it gains nothing.
        with ThreadPoolExecutor(1 if self._backend.info.kind == "cpu" else None) as threads:
            pipelines = list(threads.map(find_or_build, wanted))
        return [self._admit(key, built) for key, built in zip(wanted, pipelines, strict=True)]

    def get_raw(self, source: PipelineSource) -> Pipeline:
        """The pipeline of a shader that is in no library."""
        key = (source.key, source.constants, source.slots)
        if (pipeline := self._recent.get(key)) is None:
            return self._admit(key, self._alive.get(key) or self._create(source))
        self._recent.move_to_end(key)
        return pipeline

    def _admit(self, key: _Key, pipeline: Pipeline) -> Pipeline:
        recent = self._recent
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
        step = dispatch.step
        suffix = "spv" if self._backend.info.backend == "vulkan" else "wgsl"
        path = choice.library.shader(choice.call.op.name, step, suffix)
        try:
            code = path.read_bytes()
        except OSError as error:
            raise Error(f"{path}: {error.strerror}. Run `shaderloom generate` again.") from None
        source = PipelineSource(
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
        return self._create(source)
