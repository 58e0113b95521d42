"""Runs one call through every built-in variant that can serve it."""

import shaderloom as sl
from shaderloom.generated import LIBRARY


def each_variant(device, op, *arrays, **options):
    """Yields each variant's name and result. Arrays become tensors, also among the options."""

    def tensor(value):
        return device.tensor(value) if hasattr(value, "shape") else value

    inputs = [tensor(array) for array in arrays]
    options = {name: tensor(value) for name, value in options.items()}
    function = getattr(sl.ops, op)
    yield "the dispatcher's choice", function(*inputs, **options).numpy()
    for variant in LIBRARY.variants(op):
        try:
            result = function(*inputs, **options, variant=variant.name)
        except sl.Error as error:
            if "no variant applies" not in str(error):
                raise
        else:
            yield variant.name, result.numpy()
