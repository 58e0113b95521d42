"""Pipelines, built on first use from the generated shaders and cached by key."""

from shaderloom.runtime.backends.protocol import Backend, Pipeline, PipelineSource, Slot
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Binding, Variant

from .launches import Choice, Dispatch, texture_type


def _slot(variant: Variant, binding: Binding) -> Slot:
    if texture := texture_type(variant, binding):
        return Slot(binding.binding, True, binding.writable, binding.dtype, texture.dimensions)
    return Slot(binding.binding, False, binding.writable, binding.dtype)


class Pipelines:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._built: dict[tuple[object, ...], Pipeline] = {}

    def __len__(self) -> int:
        return len(self._built)

    def get(self, choice: Choice, dispatch: Dispatch) -> Pipeline:
        key = (dispatch.step.key, dispatch.constants)
        if (pipeline := self._built.get(key)) is None:
            pipeline = self._built[key] = self._build(choice, dispatch)
        return pipeline

    def get_raw(self, source: PipelineSource) -> Pipeline:
        """The pipeline of a shader that is in no library."""
        key = (source.key, source.constants, source.slots)
        if (pipeline := self._built.get(key)) is None:
            pipeline = self._built[key] = self._backend.create_pipeline(source)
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
        return self._backend.create_pipeline(source)
