"""The layouts, one record each. A layout sees any shape as four axes, called n, c, h and w."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

Shape = tuple[int, ...]
Extent = tuple[int, int, int]

AXES = "nchw"
#: The field of a device that limits each side of a texture, by the texture's dimensions.
TEXTURE_LIMITS = {2: "max_texture_extent_2d", 3: "max_texture_extent"}


def nchw(shape: Shape) -> Shape:
    """Any shape as four dimensions: padded with ones, or with its leading ones folded together."""
    if len(shape) <= 4:
        return (1,) * (4 - len(shape)) + shape
    return (prod(shape[:-3]), *shape[-3:])


@dataclass(frozen=True)
class Layout:
    """Where each element of a tensor lies."""

    name: str
    # A buffer has one side. A texture has two or three: its width, height and depth. Each lists the
    # axes that are laid along it, outermost first.
    sides: tuple[str, ...]
    vector_axis: str  # the axis that the four elements of a vector or a texel run along
    min_rank: int  # a tensor of lower rank is row_major instead
    fallback: str | None = None  # the layout of a tensor that is too large for a texture

    @cached_property
    def texture(self) -> bool:
        return len(self.sides) > 1

    @cached_property
    def dimensions(self) -> int:
        return len(self.sides)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The places in (n, c, h, w) of the axes as they are stored, outermost first."""
        return tuple(AXES.index(axis) for side in reversed(self.sides) for axis in side)

    @cached_property
    def side_of(self) -> tuple[int, ...]:
        """For each of n, c, h and w, the side that it is laid along."""
        return tuple(i for axis in AXES for i, side in enumerate(self.sides) if axis in side)

    @cached_property
    def vector_place(self) -> int:
        """The place of `vector_axis` in (n, c, h, w)."""
        return AXES.index(self.vector_axis)

    @cached_property
    def permuted(self) -> bool:
        return self.order != (0, 1, 2, 3)

    @cached_property
    def limit(self) -> str:
        """The field of a device that limits a texture's sides."""
        return TEXTURE_LIMITS[self.dimensions]

    def extent(self, shape: Shape) -> Extent:
        """The texels that a texture of this shape covers."""
        sizes, extent = list(nchw(shape)), [1, 1, 1]
        sizes[self.vector_place] = -(-sizes[self.vector_place] // 4)
        for axis, side in enumerate(self.side_of):
            extent[side] *= sizes[axis]
        return extent[0], extent[1], extent[2]


# Generated code numbers the layouts in this order, so a new one goes last.
_RECORDS = (
    Layout("row_major", ("nchw",), vector_axis="w", min_rank=0),
    Layout("channels_last", ("nhwc",), vector_axis="c", min_rank=3),
    Layout("texture_width", ("w", "h", "nc"), vector_axis="w", min_rank=1, fallback="row_major"),
    Layout(
        "texture_channels", ("w", "h", "nc"), vector_axis="c", min_rank=3, fallback="channels_last"
    ),
    Layout("texture_2d", ("w", "nch"), vector_axis="w", min_rank=1, fallback="row_major"),
)
LAYOUTS = {layout.name: layout for layout in _RECORDS}
BUFFERS = tuple(layout.name for layout in _RECORDS if not layout.texture)
TEXTURES = tuple(layout.name for layout in _RECORDS if layout.texture)
