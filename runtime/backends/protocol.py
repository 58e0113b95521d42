"""What a backend provides. Everything else is written once, above this line.

A backend is one in-order queue: each `write`, `dispatch`, `Program.run` and `read` sees the effects
of every call before it. It is not thread-safe; the device holds a lock around it. It raises only
`Error`, and stays usable after `OutOfMemory` and after Ctrl-C at any point.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple, Protocol

from shaderloom.runtime.formats import Bytes as Bytes
from shaderloom.runtime.formats import Extent as Extent

#: The commands of a program whose grids may change: all, none, or those at these indices.
Resizable = bool | frozenset[int]

#: Metal gives each pipeline a thread limit of its own, which falls as its registers grow, and skips
#: a dispatch past it with no error. So a device's limit there is the size that WebGPU promises.
METAL_THREADS = 256


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is and can do. Specs read it as `device.NAME`."""

    backend: str  # "vulkan" or "wgpu"
    name: str
    driver: str  # the driver's name and version
    vendor: str  # nvidia, amd, intel, apple, arm, qualcomm, imagination, mesa, google or other
    kind: str  # discrete, integrated, cpu or other
    # Those enabled, of: f16 (16-bit storage and arithmetic), subgroups (basic, vote, arithmetic,
    # ballot, shuffle, quad), cooperative_matrix, cooperative_matrix2, timestamps. Vulkan also has
    # int8, int16, int64, f64, dot_product, int64_atomics, f32_atomics, clustered_subgroups and
    # memory_model. With subgroup_size_N, a pipeline can be given subgroups of exactly N lanes.
    features: frozenset[str]
    subgroup_size: int  # the most lanes that a subgroup has in our pipelines; 0 with no subgroups
    min_subgroup_size: int  # the fewest; the same wherever the backend can pin the size
    matrix_sizes: tuple[int, ...]  # each n with an n x n x n subgroup product, f16 into f32
    multiprocessors: int  # an estimate from `kind` where the API does not tell
    max_workgroup_memory: int
    max_workgroup_threads: int
    max_workgroup_size: tuple[int, int, int]
    max_bindings: int  # storage buffers in one dispatch
    max_binding_bytes: int
    max_buffer_bytes: int
    max_texture_extent: int  # texels on a side of a 3D texture
    max_grid: Extent = (65_535, 65_535, 65_535)  # workgroups a side
    max_texture_extent_2d: int = 4096
    # The M, N and K of each subgroup product of f16 into f32, one after another, the largest first.
    matrix_shapes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        metal = self.vendor == "apple" or "Metal" in self.driver or "MoltenVK" in self.driver
        if metal and self.max_workgroup_threads > METAL_THREADS:
            object.__setattr__(self, "max_workgroup_threads", METAL_THREADS)


def matrix_fields(shapes: Iterable[tuple[int, int, int]]) -> dict[str, Any]:
    """The `matrix_sizes` and `matrix_shapes` of a device with these M x N x K products."""
    ordered = sorted(set(shapes), key=lambda shape: (prod(shape), shape), reverse=True)
    return {
        "matrix_sizes": tuple(sorted(m for m, n, k in ordered if m == n == k)),
        "matrix_shapes": tuple(side for shape in ordered for side in shape),
    }


def subgroup_features(fewest: int, most: int) -> dict[str, int]:
    """The feature for each size of subgroup in this range, and that size."""
    sizes = (4, 8, 16, 32, 64, 128)
    return {f"subgroup_size_{size}": size for size in sizes if fewest <= size <= most}


class Resource(Protocol):
    """A storage buffer or a texture. Its first contents are unspecified."""

    @property
    def nbytes(self) -> int: ...


class Flags(NamedTuple):
    """A small buffer that shaders seldom write, and that comes back with a read of another."""

    buffer: Resource
    host: memoryview  # its bytes, once a `read_all` that was given it has returned


class Span(NamedTuple):
    """What to read: bytes from an offset in a buffer, or the extent at a texture's origin."""

    resource: Resource
    nbytes: int
    extent: Extent | None = None
    offset: int = 0


class Slot(NamedTuple):
    """One binding of set 0. A read-only texture is sampled without a sampler, a writable one is a
    write-only storage image."""

    binding: int
    texture: bool
    writable: bool
    dtype: str
    dimensions: int = 3  # of a texture


class Constant(NamedTuple):
    """A specialization constant, which WGSL calls an override. Both go by `id`."""

    id: int
    type: Literal["u32", "i32", "f32", "bool"]
    value: float


@dataclass(frozen=True)
class PipelineSource:
    """All that makes a compute pipeline. The entry point is `main`."""

    label: str
    key: int
    code: bytes  # SPIR-V for Vulkan, UTF-8 WGSL for wgpu
    slots: tuple[Slot, ...]
    params_binding: int | None  # of a uniform buffer; None sends the params as push constants
    params_bytes: int  # 0 when the shader has no params
    constants: tuple[Constant, ...]
    workgroup: Extent  # as the code and its constants already declare it
    requires: frozenset[str]


class Pipeline(Protocol):
    """A built pipeline. Once it is dropped and its queued work is done, the backend frees it."""

    @property
    def source(self) -> PipelineSource: ...


class Command(NamedTuple):
    """One dispatch. `resources` pairs with the pipeline's slots. A grid may hold zeros."""

    pipeline: Pipeline
    resources: tuple[Resource, ...]
    params: bytes
    grid: Extent
    barrier: bool = True  # it depends on a command since the last barrier


class Program(Protocol):
    """Commands prepared once and run many times. Its resources must outlive its last run."""

    def update(self, index: int, params: bytes, grid: Extent) -> None:
        """Change a command for the runs to come, with no encoding. Runs in flight are untouched.

        The grid may change only where it was recorded as `resizable`, and push constants never.
        """

    def update_all(self, indices: Sequence[int], params: bytes, grid: Extent) -> None:
        """As `update`, and quicker, for commands that are alike in all but their resources."""

    def run(self, ticket: object = None) -> None:
        """Queue the commands, without waiting.

        If Ctrl-C cuts this short, a second call with the same `ticket` queues only what is left.
        """

    def profile(self) -> list[float]:
        """Run, one command at a time, and give the GPU seconds of each from timestamps."""

    def time(self) -> float:
        """Run as `run` does, and give the GPU seconds of the whole from timestamps."""

    def destroy(self) -> None: ...


class Backend(Protocol):
    """An open device."""

    @property
    def info(self) -> DeviceInfo: ...

    @property
    def messages(self) -> list[str]:
        """The validation layers' warnings and errors so far."""

    def create_buffer(self, nbytes: int) -> Resource:
        """`nbytes` is a positive multiple of 16. A dispatch binds as much of it as it may."""

    def create_texture(self, extent: Extent, dtype: str, dimensions: int = 3) -> Resource:
        """The extent of a 2D texture has a depth of 1."""

    def create_flags(self, nbytes: int) -> Flags:
        """As `create_buffer`. It lives until the backend closes."""

    def destroy(self, resource: Resource) -> None:
        """Free a resource once the work queued so far is done."""

    def write(
        self, resource: Resource, data: Bytes, extent: Extent | None = None, offset: int = 0
    ) -> None:
        """Copy `data` to `offset` in a buffer, or to the `extent` at a texture's origin.

        `data` is contiguous, and free to change on return. Its size and `offset` divide by 4.
        """

    def read(
        self, resource: Resource, nbytes: int, extent: Extent | None = None, offset: int = 0
    ) -> Bytes:
        """The reverse of `write`, into a writable array that is the caller's alone. Waits."""

    def read_all(self, spans: Sequence[Span], flags: Sequence[Flags] = ()) -> list[Bytes]:
        """As `read` for each, in as few submissions and waits as staging memory allows.

        Unless they are all empty, the same submission and wait bring `flags` up to date.
        """

    def copy(self, source: Resource, target: Resource, nbytes: int, extent: Extent | None) -> None:
        """Copy the start of a buffer, or the `extent` at a texture's origin, to one of its kind."""

    def create_pipeline(self, source: PipelineSource) -> Pipeline:
        """On a GPU, any thread may call this, at any time until the backend is closed."""

    def release_pipelines(self) -> None:
        """Free the pipelines that nothing refers to any more."""

    def dispatch(self, command: Command) -> None:
        """Queue one command. Commands are submitted in batches, and the queue is bounded."""

    def record(self, commands: Sequence[Command], *, resizable: Resizable) -> Program: ...

    def submit(self) -> None:
        """End the batch of commands, so that those to come are in another submission."""

    def wait(self) -> None:
        """Return once everything queued is done."""

    def close(self) -> None:
        """Wait, then free everything that the backend made. Harmless when repeated."""
