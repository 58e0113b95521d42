"""What can be told of a call ahead of its run, when only some of its names are known."""

from shaderloom.runtime.dispatch.calls import RULE_ERRORS
from shaderloom.runtime.registry_v1 import Env, Input, Variant

#: An AttributeError is a read of what only the run, or the device, can tell.
UNDECIDED = (AttributeError, *RULE_ERRORS)


def verdict(variant: Variant, env: Env) -> bool | None:
    """Whether a variant can serve the call, or None if that depends on more than `env` has."""
    known = variant.reads is None and not any(step.sized_by_call for step in variant.steps)
    for _, test in variant.when:
        try:
            if not test(env):
                return False
        except UNDECIDED:
            known = False
    return known or None


def fixed_dims(operand: Input, shape: tuple[object, ...]) -> dict[str, int]:
    """The named dimensions of an input, where its shape has a number and not a symbol."""
    sizes = zip(reversed(operand.dims), reversed(shape), strict=False)
    return {dim: size for dim, size in sizes if isinstance(dim, str) and isinstance(size, int)}
