"""Which variants are correct for a call, and which of them scores best."""

from math import inf, isnan
from operator import itemgetter

from shaderloom.runtime.registry_v1 import Library, Variant

from .calls import RULE_ERRORS, Call


class Ranking:
    """The variants of one library that compete for calls of the same dtypes and layout."""

    __slots__ = ("_pick", "_scores", "library", "variants")

    def __init__(self, library: Library, variants: list[Variant]) -> None:
        self.library, self.variants = library, variants
        scores = variants[0].scores
        together = all(variant.scores is scores for variant in variants)
        self._scores = scores if together and len(variants) > 1 else None
        self._pick = itemgetter(*(variant.place for variant in variants))

    def best(self, call: Call) -> Variant | None:
        """The first of `ranked`, where the library can tell it at once."""
        if self._scores is None:
            return None
        try:
            scores = self._pick(self._scores(call.env))
        except RULE_ERRORS:
            return None
        if (top := max(scores)) == -inf or isnan(sum(scores)):
            return None
        variant: Variant = self.variants[scores.index(top)]
        return variant if variant.reads is None or not incorrect(variant, call) else None


def ranked(call: Call, variants: list[Variant]) -> list[Variant]:
    """The variants that are correct for a call, by score. Ties go to the first declared."""
    env, correct = call.env, []
    for variant in variants:
        # This is `incorrect` without the reasons, for speed.
        try:
            for _, test in variant.when:
                if not test(env):
                    break
            else:
                if variant.reads is None or not incorrect(variant, call):
                    correct.append(variant)
        except RULE_ERRORS:
            continue
    if len(correct) > 1:
        correct.sort(key=lambda variant: score(variant, call), reverse=True)
    return correct


def score(variant: Variant, call: Call) -> float:
    try:
        return variant.score(call.env) if variant.score else 0.0
    except RULE_ERRORS:  # as on empty shapes; it is still correct
        return float("-inf")


def incorrect(variant: Variant, call: Call) -> str | None:
    env = call.env
    for text, test in variant.when:
        try:
            if not test(env):
                return f"`{text}` is false"
        except RULE_ERRORS as error:
            return f"`{text}` failed: {error}"
    if variant.reads is not None:
        for operand, given in zip(call.op.inputs, call.inputs, strict=True):
            if operand.optional and given is not None and operand.name not in variant.reads:
                return f"it does not read `{operand.name}`"
        for attr in call.op.attrs:
            if (
                attr.default not in (None, getattr(env, attr.name))
                and attr.name not in variant.reads
            ):
                return f"it does not read `{attr.name}`"
    return None


def runs_whole(variant: Variant, call: Call) -> bool:
    """Whether a variant runs the program of a call, if it has one, with all of its operands."""
    op = call.op
    if not (op.plain and op.program):
        return True
    bound = {binding.operand for step in variant.steps for binding in step.bindings}
    given = {each.name for each, form in zip(op.inputs, call.inputs, strict=True) if form}
    return variant.runs_program and given.intersection(op.program.operands) <= bound
