"""Random graphs of moves, concats and a few kernels that follow views, with NumPy's results."""

import numpy as np

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.formats import DTYPES, LAYOUTS

#: The sizes of the two dynamic dimensions, in the order in which a graph meets them.
SIZES = [(2, 4), (2, 8), (1, 3), (3, 4)]


class Builder:
    """Records a graph, and beside each value its arrays at each of the `SIZES`."""

    def __init__(self, device, rng, dtype, layout):
        self.graph, self.rng, self.computes = sl.Graph(device), rng, dtype == "f32"
        shapes = [(n, 8, h, 4) for n, h in SIZES]
        self.feeds = [rng.integers(0, 100, shape).astype(DTYPES[dtype].numpy) for shape in shapes]
        self.pool = [(self.graph.input("x", ("N", 8, "H", 4), dtype, layout=layout), self.feeds)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def grow(self):
        value, arrays = self.pick(self.pool[-3:])
        steps = [self.permute, self.permute, self.slice, self.slice, self.expand, self.reshape]
        steps += [self.concat, self.concat, self.pin, *[self.compute] * 3 * self.computes]
        if made := self.pick(steps)(value, int(self.rng.integers(value.rank))):
            result, function = made
            if max((results := [function(array) for array in arrays]), key=np.size).size < 20_000:
                self.pool.append((result, results))

    def permute(self, value, axis):
        order = [int(n) for n in self.rng.permutation(value.rank)]
        if self.rng.random() < 0.6:
            order = [*(n for n in order if n != value.rank - 1), value.rank - 1]
        return ops.permute(value, axes=order), lambda array: array.transpose(order)

    def slice(self, value, axis):
        cuts = [
            (4, None, 1),
            (0, 4, 1),
            (1, None, 1),
            (None, None, -1),
            (0, None, 2),
            (-1, None, 1),
        ]
        index = (*[slice(None)] * axis, slice(*self.pick(cuts)))
        return value[index], lambda array: array[index]

    def expand(self, value, axis):
        if value.rank < 5:
            shape = [2 if n == axis else 1 for n in range(value.rank + 1)]
            result = ops.expand(ops.unsqueeze(value, [axis]), shape)
            return result, lambda array: np.expand_dims(array, axis).repeat(2, axis)

    def reshape(self, value, axis):
        size = value.shape[axis]
        if value.rank < 5 and isinstance(size, int) and size and size % 2 == 0:

            def halved(shape):
                return (*shape[:axis], 2, size // 2, *shape[axis + 1 :])

            return ops.reshape(value, halved(value.shape)), lambda a: a.reshape(halved(a.shape))
        if axis and value.rank > 2:

            def merged(shape):
                return (*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :])

            return ops.flatten(value, start=axis - 1, end=axis), lambda a: a.reshape(
                merged(a.shape)
            )

    def concat(self, value, axis):
        def same(value, axis):
            return value, lambda array: array

        def flipped(value, axis):
            return value[..., ::-1], lambda array: array[..., ::-1]

        makers = [same, flipped, self.slice, *[self.compute] * 4 * self.computes]
        parts = [self.pick(makers)(value, axis) for _ in range(self.rng.integers(2, 5))]

        def joined(count):
            result = ops.concat([part for part, _ in parts[:count]], axis=axis)
            return result, lambda a: np.concatenate([each(a) for _, each in parts[:count]], axis)

        if self.rng.random() < 0.5:  # as in a dense block
            result, function = joined(len(parts) - 1)
            arrays = next(arrays for known, arrays in self.pool if known is value)
            self.pool.append((result, [function(array) for array in arrays]))
        return joined(len(parts))

    def pin(self, value, axis):
        return ops.to_layout(value, self.pick(list(LAYOUTS))), lambda array: array

    def compute(self, value, axis):
        """Small whole numbers stay exact, so that any misplaced element shows."""
        size, kind = value.shape[-1], self.rng.integers(5)
        if kind == 0 and isinstance(size, int) and size in (4, 8):
            mix = np.eye(size, dtype=np.float32)[self.rng.permutation(size)]
            return ops.matmul(value, self.graph.weight(mix)), lambda array: array @ mix
        if kind == 1 and value.rank == 4 and all(isinstance(n, int) and n for n in value.shape[2:]):
            return ops.max_pool2d(value, 1), lambda array: array
        if kind == 2 and isinstance(size := value.shape[axis], int):
            shift = np.arange(size, dtype=np.float32).reshape(size, *[1] * (value.rank - axis - 1))
            return ops.add(value, self.graph.weight(shift)), lambda array: array + shift
        if kind == 3:  # with a value of its own shape, which is stored in another order
            order = [int(n) for n in self.rng.permutation(value.rank)]
            back = [int(n) for n in np.argsort(order)]
            other = ops.permute(ops.abs(ops.permute(value, axes=order)), axes=back)
            return ops.add(other, value), lambda array: abs(array) + array
        return ops.neg(value), lambda array: -array
