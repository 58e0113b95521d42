"""The expression language gives Python's own results, folded at build time or not."""

import contextlib
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shaderloom.codegen import expressions as x
from shaderloom.codegen import model
from shaderloom.codegen.emit import sharing
from shaderloom.codegen.emit.python.spelling import Speller, local
from shaderloom.codegen.errors import BuildError, Place
from shaderloom.codegen.package.lowering import Lowering
from shaderloom.codegen.spec.scopes import Scope, Symbol
from shaderloom.runtime import registry_v1 as r
from shaderloom.tools.check import rules as check_rules

PLACE = Place(Path("op.yaml"), 1)
KINDS = {"a": x.INT, "b": x.INT, "f": x.FLOAT, "p": x.BOOL, "s": x.INTS, "w": x.STR}
spell = Speller(KINDS)
ORACLE = {
    "ceil_div": lambda a, b: (a + b - (1 if b > 0 else -1)) // b,
    "round_up": lambda a, b: a + -a % b,
    "log2": lambda n: math.floor(math.log2(n)),
    "prod": math.prod,
    "sqrt": math.sqrt,
    "range": lambda *bounds: list(range(*bounds)),
}
# For each type its leaves, then its forms. A capital letter stands for an expression of a type.
GRAMMAR = {
    "I": (
        "a; b; 0; 1; 3; 7; -2; 256",
        "I + I; I - I; I * I; I // I; I % I; -I; I if B else I; min(I, I); max(I, I, I); abs(I); "
        "int(F); ceil_div(I, I); round_up(I, I); len(L); sum(L); prod(L); max(L); L[I]; B + I; "
        "max([I // k for k in [1, 2, 5]]); sum([k * I for k in range(3)]); "
        "(-2) ** 3 * I; sum(k * I for k in L); I & I; I | I; I ^ I; ~(I + 0); I >> I; "
        "I % 99 << I % 9; 2 ** (I % 20); (I % 99) ** 2; log2(I)",
    ),
    "F": (
        "f; 0.5; -0.0; -2.25; 1e3",
        "F + I; F * F; I - F; I / I; F / F; -F; float(I); sqrt(F); abs(F); F if B else I; "
        "min(F, I)",
    ),
    "B": (
        "p; True; False; w == 'on'; w in ['off', 'auto']",
        "I < I; I <= F; I == I; F != F; I < I <= I; I in L; I not in L; not B; B and B; B or B; "
        "L == L; any([k > I for k in L]); all(k != I for k in L)",
    ),
    "L": (
        "s; []; [4, -1, 2]",
        "[I, I]; L + L; L[I:]; L[:I]; L[I:I]; sorted(L); range(I % 5); range(I % 9, -3, -2); "
        "L if B else L; [k + I for k in L]; [k for k in L if k % 2 == 1]",
    ),
}


def expression(random, kind, depth):
    leaves, forms = (part.split("; ") for part in GRAMMAR[kind])
    if not depth or random.random() < 0.15:
        return random.choice(leaves)
    form = random.choice(forms).replace("k", f"k{depth}")
    return "".join(f"({expression(random, c, depth - 1)})" if c in GRAMMAR else c for c in form)


def scope_of(values, static):
    scope = Scope()
    for name, kind in KINDS.items():
        use = x.constant(values[name]) if name in static else x.named(name, kind)
        scope.add(Symbol(name, PLACE, use))
    return scope


def evaluate(text, values, static=()):
    scope, env = scope_of(values, static), r.Env()
    vars(env).update(values | {"s": tuple(values["s"])})
    result = eval(
        spell(Lowering(scope).typed(scope.compile(text, PLACE).node)[0]), {"e": env, "r": r}
    )
    return list(result) if isinstance(result, tuple) else result


def checkers(text, values, static):
    """What `check` makes of a rule when it searches for calls."""
    env = r.Env()
    vars(env).update(values | {"s": tuple(values["s"])})
    result = check_rules.rule(scope_of(values, static).compile(text, PLACE).node)(env)
    return list(result) if isinstance(result, tuple) else result


VALUES = st.fixed_dictionaries(
    {
        "a": st.integers(-9, 9),
        "b": st.integers(1, 100),
        "f": st.floats(-8, 8, width=16),
        "p": st.booleans(),
        "s": st.lists(st.integers(-3, 6), max_size=4),
        "w": st.sampled_from(["on", "off"]),
    }
)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True), VALUES)
def test_results_are_pythons(random, values):
    compared = 0
    for kind in "IFBL" * 5:
        text = expression(random, kind, 3)
        try:
            expected = eval(text, ORACLE | values)
        except (ArithmeticError, IndexError, ValueError):
            continue
        for static in ("", "afw", "abfpsw"):
            try:
                found = evaluate(text, values, static)
            except BuildError as error:
                # A constant fault is refused even in a branch that Python does not take.
                causes = ("by zero", "past the end", "domain error", "empty sequence", "64 bits")
                causes += ("is negative", "below 1")
                assert any(cause in str(error) for cause in causes), text
            else:
                assert found == expected, text
                assert checkers(text, values, static) == expected, text
                if isinstance(found, float) and isinstance(expected, float):
                    assert math.copysign(1, found) == math.copysign(1, expected), text
                compared += 1
    assert compared >= 15


def rules(random, values, kinds):
    """Rules that share terms, and their named values, with an environment to run them in."""
    scope, env = scope_of(values, ()), r.Env()
    vars(env).update(values | {"s": tuple(values["s"])})

    def tree(kind):
        while True:
            with contextlib.suppress(BuildError):
                return Lowering(scope).typed(
                    scope.compile(expression(random, kind, 2), PLACE).node
                )[0]

    def reading(tree, name, value):
        if isinstance(tree, tuple) and tree[0] not in ("word", "local"):
            return tuple(reading(part, name, value) for part in tree)
        return ("local", value) if tree == name else tree

    # These two names are also ones that sharing and the Python emitter would like to use.
    let = (("t", tree("I")), ("scores", reading(tree("I"), "a", "t")))
    pool = {kind: [tree(kind) for _ in range(3)] for kind in sorted(set(kinds))}
    trees = [random.choice(pool[kind]) for kind in kinds]
    return [
        random.choice([model.Rule((), tree), model.Rule(let, reading(tree, "b", "scores"))])
        for tree in trees
    ], env


def outcome(let, values, env, names=None):
    """The values, or the error that working them out raises."""
    names = {"e": env, "r": r} if names is None else names
    try:
        for name, tree in let:
            names[local(name)] = eval(spell(tree), names)
        return [eval(spell(tree), names) for tree in values]
    except (ArithmeticError, IndexError, ValueError, r.Error) as error:
        return f"{type(error).__name__}: {error}"


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), VALUES)
def test_a_rule_with_shared_terms_gives_the_same_values_or_the_same_error(random, values):
    parts, env = rules(random, values, "IFBLIFBLIIII")
    for first, second in itertools.pairwise(parts):
        let, trees = first.let or second.let, [first.value, second.value, second.value]
        assert outcome(*sharing.share(let, trees), env) == outcome(let, trees, env), (let, trees)


def test_a_repeated_term_is_worked_out_once_unless_a_test_guards_it():
    quotient = ("floor_div", "a", "b")
    let, _ = sharing.share((), [("+", quotient, quotient)])
    assert [tree for _, tree in let] == [quotient]
    guarded = ("and", ("!=", "b", 0), ("<", quotient, ("*", quotient, 2)))
    env = r.Env()
    env.a, env.b = 1, 0
    assert outcome(*sharing.share((), [guarded]), env) == [False]


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), VALUES)
def test_a_groups_scores_are_each_variants_own_unless_the_group_fails(random, values):
    parts, env = rules(random, values, "BBF" * 4)
    variants = [(parts[i : i + 2], parts[i + 2]) for i in (0, 3, 6, 9)]
    own = {rule: outcome(rule.let, [rule.value], env) for rule in parts}
    expected = {}
    for place, (conditions, score) in enumerate(variants):
        verdict = next((own[test] for test in conditions if own[test] != [True]), own[score])
        if verdict is own[score] or isinstance(verdict, str):
            expected[place] = verdict

    def run(block, names):
        result = outcome(block.let, [tree for _, tree in block.scores], env, names)
        if isinstance(result, str):
            raise LookupError
        found = {place: [score] for (place, _), score in zip(block.scores, result, strict=True)}
        for inner in block.blocks:
            if isinstance(test := outcome((), [inner.test], env, names), str):
                raise LookupError
            found |= run(inner, dict(names)) if test[0] else {}
        return found

    try:
        assert run(sharing.score_block(variants), {"e": env, "r": r}) == expected
    except LookupError:
        assert any(isinstance(result, str) for result in own.values())


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), VALUES)
def test_an_ill_typed_expression_is_refused_or_runs_without_a_type_error(random, values):
    for _ in range(25):
        form = random.choice(GRAMMAR[random.choice("IFBL")][1].split("; "))
        parts = (
            f"({random.choice([expression(random, random.choice('IFBL'), 1), 'w', '[]', '[f]'])})"
            if c in GRAMMAR
            else c
            for c in form
        )
        with contextlib.suppress(BuildError, ArithmeticError, IndexError, ValueError, r.Error):
            evaluate("".join(parts), values, random.choice(["", "abfpsw"]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9**9**9", "limit of 64"),
        ("4611686018427387904 * 4", "limit of 64 bits"),
        ("-" * 60 + "a", "limit of 50 levels"),
        ("~" * 1900 + "a", "limit of 50 levels"),
        ("a + " * 600 + "a", "limit of 2000 characters"),
        ("0 < (" * 24 + "a" + ") < 2" * 24, "limit of 8000 terms"),
        ("__import__('os')", "no function"),
        ("a.__class__", "has no `__class__`"),
        ("(lambda: 1)", "outside the expression language"),
        ("f'{a}'", "outside the expression language"),
        ("(k := 1)", "outside the expression language"),
        ("[] if p else 3", "mixes the types"),
        ("[] + 3", "mixes the types"),
        ("a @ 1", "the operators are"),
        ("f ** 2", "unless both sides are constants"),
        ("a ** -1", "from 0 to the limit of 64"),
        ("1 << 10 ** 18", "limit of 64 bits"),
        ("a >> -1", "is negative"),
        ("f & 1", "take whole numbers"),
        ("p | p", "take whole numbers"),
        ("~p", "takes a whole number"),
        ("log2(0)", "below 1"),
        ("log2(f)", "does not fit"),
        ("f % 2", "whole numbers"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(BuildError, match=f"op.yaml:1: .*{cause}"):
        scope_of({}, "").compile(text, PLACE)


SHAPES = st.lists(st.integers(1, 4), max_size=6).map(tuple)


@given(SHAPES)
def test_strides_nchw_and_texels(shape):
    array = np.empty(shape, np.uint8)
    assert r.strides(shape) == array.strides
    n, c, h, w = r.nchw(shape)
    assert n * c * h * w == array.size and (c, h, w) == (1, 1, 1, *shape)[-3:]
    assert r.texels(shape, "texture_width") == (math.ceil(w / 4), h, n * c)
    assert r.texels(shape, "texture_channels") == (w, h, n * math.ceil(c / 4))


@pytest.mark.parametrize("full", [(2, 3, 2, 3, 2, 3), (3, 1, 2, 1, 2)])
def test_broadcast_runs_index_as_numpy_does(full):
    for keep in itertools.product([False, True], repeat=len(full)):
        own = tuple(size if kept else 1 for size, kept in zip(full, keep, strict=True))
        own = own[not keep[0] :]
        runs, i = np.reshape(r.broadcast_runs(own, full), (3, 3)), np.arange(math.prod(full))
        found = sum(i // divisor % extent * stride for divisor, extent, stride in runs)
        expected = np.broadcast_to(np.arange(math.prod(own)).reshape(own), full)
        assert found.tolist() == expected.ravel().tolist()
