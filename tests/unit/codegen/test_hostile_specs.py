"""Any spec folder gives a package or a located error, within bounds, and runs none of its code."""

import os
import random
import re
import runpy
import shutil
import sys
import tracemalloc
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import shaderloom as sl
from shaderloom.codegen.shader import sandbox
from shaderloom.tools.generate import BUILTIN

#: How many mutants each fuzzer tries, for a longer search than CI's.
ROUNDS = int(os.environ.get("SHADERLOOM_FUZZ_ROUNDS", "40"))

SPEC = """\
op: twice
inputs: {x: N}
outputs: {y: N}
kernels:
  plain:
    template: op.wgsl.j2
"""
BODY = "fn element(i: u32) -> f32 { return 2.0 * load_x(i); }\n"


def refusal(write_specs, tmp_path, spec=SPEC, jinja=""):
    specs = write_specs({"op.yaml": spec, "op.wgsl.j2": f"{jinja}\n{BODY}"})
    with pytest.raises(sl.Error, match=r"op\.(yaml|wgsl\.j2)(:\d+)?: ") as caught:
        sl.generate(specs, tmp_path / "out")
    return str(caught.value)


def doubling(start, step):
    return (
        f"{{% set n = namespace(v={start}) %}}"
        f"{{% for i in range(99) %}}{{% set n.v = {step} %}}{{% endfor %}}{{{{ n.v }}}}"
    )


TEXT = "{% set s = 'x' * 20000 %}"
EXPLOSIONS = [
    "{% for i in range(10**15) %}{% endfor %}",
    "{% for i in range(999) %}{% for j in range(999) %}{% endfor %}{% endfor %}",
    TEXT + "{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}",
    TEXT + "{% for a in s %}{% for b in s if false %}{% endfor %}{% endfor %}",
    "{% for a in 'ab' recursive %}{{ loop('ab') if loop.depth < 60 }}{% endfor %}",
    "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
    "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "{% include 'op.wgsl.j2' %}",
    "{% for i in 'a' %}" * 30 + "{% endfor %}" * 30,
    "{{ 9**9**9 }}",
    "{{ 'x' * 10**12 }}",
    "{{ [[0] * 9999] * 9999 }}",
    doubling("'x'", "n.v ~ n.v"),
    doubling("'x'", "n.v + n.v"),
    doubling("[]", "[n.v, n.v]"),
    doubling("{}", "{'a': n.v, 'b': n.v}"),
    doubling("3", "n.v * n.v"),
    doubling("'x'", "'{0}{0}'.format(n.v)"),
    "{{ 'x' | center(10**12) }}",
    "{{ 'x'.ljust(10**12) }}",
    "{{ ['x'] | map('center', 10**12) | list }}",
    "{{ [0] | batch(10**12, 0) | list }}",
    "{{ [0] | slice(10**12) | list }}",
    "{{ 1 | round(-10**9) }}",
    "{{ '%999999999999d' % 1 }}",
    "{{ '%*d' | format(10**12, 1) }}",
    "{{ '{:{}}'.format(1, 10**12) }}",
    TEXT + "{{ s | replace('x', s) }}",
    TEXT + "{{ s.replace('', s) }}",
    TEXT + "{{ s | join(s) }}",
    TEXT + "{{ s.join(s) }}",
    TEXT + "{{ ('\n' * 20000) | indent(s, blank=true) }}",
    TEXT + "{% set t %}{% for a in s %}{{ s }}{% endfor %}{% endset %}",
    TEXT + "{% for a in s %}{{ s }}{% endfor %}",
]


@pytest.mark.parametrize("jinja", EXPLOSIONS, ids=lambda text: text[-45:])
def test_an_exploding_template_meets_a_limit(write_specs, tmp_path, monkeypatch, jinja):
    monkeypatch.setattr(sandbox, "MAX_ROUNDS", 30_000)  # to get there sooner
    assert "limit" in refusal(write_specs, tmp_path, jinja=jinja)


def test_an_explosion_is_stopped_before_it_takes_the_memory(write_specs, tmp_path):
    refusal(write_specs, tmp_path, jinja="{{ oops }}")  # so that imports are not counted
    tracemalloc.start()
    try:
        refusal(write_specs, tmp_path, jinja=doubling("'x'", "n.v ~ n.v"))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "jinja",
    [
        "{{ range.__class__.__mro__ }}",
        "{{ ceil_div.__globals__['__builtins__'] }}",
        "{{ (ceil_div | attr('__globals__'))['os'] }}",
        "{{ '{0.__globals__}'.format(ceil_div) }}",
        "{{ self._TemplateReference__context }}",
        "{{ [].append(1) }}",
        "{{ 'x'.encode() }}",
        "{% include '../outside.j2' %}",
        # These would differ from one build to the next.
        "// {{ [1, 2] | random }}",
        "// {{ ceil_div }}",
        "// {{ [x] }}",
    ],
)
def test_a_template_reaches_nothing_but_its_data(write_specs, tmp_path, tmp_path_factory, jinja):
    (tmp_path_factory.getbasetemp() / "outside.j2").write_text("// outside")
    refusal(write_specs, tmp_path, jinja=jinja)


def chain(count, link):
    return "values:\n  v0: N\n" + "".join(f"  v{i + 1}: {link % i}\n" for i in range(count))


@pytest.mark.parametrize(
    "extra",
    [
        "    axes:\n" + "".join(f"      a{i}: {list(range(10))}\n" for i in range(9)),
        "".join(f"  k{k}: {{axes: {{a: &a{k} {list(range(99))}, b: *a{k}}}}}\n" for k in range(9)),
        "vars:\n  a0: &a0 [0, 0]\n"
        + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(28)),
        f"vars:\n  a: &a {'x' * 10**5}\n  b: [{'*a, ' * 999}]\n",
        "vars: &loop {again: *loop}\n",
        "vars: {a: " + "[" * 600 + "]" * 600 + "}\n",
        "vars: {a: 0x" + "f" * 5000 + "}\n",
        "#" * (1 << 20),
        chain(1200, "v%d + 1"),
    ],
    ids=["axes", "kernels", "aliases", "text", "cycle", "depth", "number", "size", "chain"],
)
def test_an_exploding_spec_meets_a_limit(write_specs, tmp_path, extra):
    assert "limit" in refusal(write_specs, tmp_path, SPEC + extra)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_among_the_specs_is_not_opened(write_specs, tmp_path):
    specs = write_specs({"op.yaml": SPEC, "op.wgsl.j2": BODY})
    os.mkfifo(specs / "pipe.yaml")
    with pytest.raises(sl.Error, match=r"pipe\.yaml: this is not an ordinary file"):
        sl.generate(specs, tmp_path / "out")


@pytest.mark.skipif(sys.platform == "win32", reason="needs odd file names")
def test_text_stays_text_and_no_code_runs(build_library, tmp_path):
    run = f"open({str(tmp_path / 'ran')!r}, 'w')"
    # Under the encoding that the folder's name declares, the last two would end a string.
    text = f"\"\"\"''' */ \\\n{run}\r{run} # \0 \\N{{ \U0001f600 +ACc- \\u0027 \\"
    spec = {
        "op": "twice",
        "doc": text,
        "inputs": {"x": {"shape": "N", "doc": text}},
        "outputs": {"y": "N"},
        "attrs": {"by": {"type": "f32", "default": float("inf"), "doc": text}},
        "assert": [{"that": "N > 0", "else": text}],
        "reference": "reference.py:twice",
        "vars": {"tag": "TAG"},
        "kernels": {
            "plain": {
                "template": "op.wgsl.j2",
                "axes": {"word": [{"name": "../a", text: text}]},
                "when": f"N > 1 # \n or N == 1 # {run}",
            }
        },
    }
    YAML(typ="safe").dump(spec, tmp_path / "op.yaml")
    dumped = (tmp_path / "op.yaml").read_text("utf-8")
    folder = f"coding:utf-7\n{run.replace('/', '_')[:40]}"
    package = build_library(
        {
            f"{folder}/op.yaml": dumped.replace("TAG", f'!!python/object/apply:exec ["{run}"]'),
            f"{folder}/reference.py": f"{run}\ndef twice(x): ...",
            "__init__.py": run,
            "op.wgsl.j2": BODY,
        }
    )
    (variant,) = package.LIBRARY.variants("twice")
    assert variant.axes["word"][text] == text and variant.name == "twice_plain_pp_a"
    assert "\"\"\"''' */ \\ open(" in package.ops.twice.__doc__
    assert package.ops.twice.__kwdefaults__["by"] == float("inf")
    assert not (tmp_path / "ran").exists()


WORDS = re.findall(
    r"\S+",
    """
    x y N C dtype layout f16 i32 bool enum row_major texture_width ... device index workgroup e r
    if None True null .inf .nan -1 0 1 3 1e40 4294967296 [] {} [[]] [x] {a:1} '' "\\0" "\\ud800" é
    ../x /x x.shape x.lead N//0 N/2 -N [N] ...x ...[N] has_x tuple float *a &a !!int !x << ? : , -
    ( ) [ ] { } {{ }} {% %} # \\ ' " | > @ % ~ . op axes steps for when params scratch template
    """,
)
FIELDS = re.findall(
    r"\S+",
    """
    op extends family view prefer fuse assert values vars attrs inputs outputs kernels axes exclude
    requires when score layouts prepack scratch steps check tune template workgroup grid params
    specialize for writes wgsl bindings block constants defines shape dtype layout optional update
    variadic broadcast independent type default length max_length min max value that x N e index
    """,
)
SEEDS = ["movement/concat", "movement/trilu", "scan/cumsum", "gated/swiglu", "attention/append_kv"]


def mutate_text(rng, text):
    pieces = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        pieces[at] = rng.choice(["", rng.choice(WORDS), rng.choice(pieces), pieces[at] * 2])
    return "".join(pieces)


def mutate_tree(rng, tree):
    def slots(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])

    found = list(slots(tree))
    (parent, key), (other, other_key) = rng.choice(found), rng.choice(found)
    word = rng.choice(WORDS)
    odd = [None, True, 0, -1, 2.5, float("inf"), [], {}, [word], {word: word}, [[1], {"a": [[]]}]]
    copied = YAML(typ="safe").load(repr(other[other_key]).replace("\\", ""))
    value = rng.choice([word, rng.choice(odd), copied, mutate_text(rng, str(parent[key]) or "x")])
    if isinstance(parent, dict) and rng.random() < 0.4:
        value, key = rng.choice([value, parent[key]]), rng.choice(FIELDS)
    parent[key] = value


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("part", ["spec text", "spec tree", "template"])
def test_a_mutant_builds_or_is_refused_with_its_place(tmp_path, part):
    yaml, outcomes = YAML(typ="safe"), set()
    for seed in range(ROUNDS):
        rng, specs = random.Random(f"{part}{seed}"), tmp_path / str(seed)
        source = BUILTIN / f"{rng.choice(SEEDS)}.yaml"
        shutil.copytree(source.parent, specs, ignore=shutil.ignore_patterns("*.yaml", "__py*"))
        shutil.copytree(BUILTIN / "common", specs / "common")
        for parts in source.parent.glob("lines.yaml"):  # which the scans include
            shutil.copy(parts, specs)
        # One variant of each kernel is enough, and quick.
        text = re.sub(r"(?m)^( +(?:dtype|layout): \[\w+).*\]$", r"\1]", source.read_text("utf-8"))
        spec = specs / "op.yaml"
        spec.write_text(mutate_text(rng, text) if part == "spec text" else text, "utf-8")
        if part == "spec tree":
            mutate_tree(rng, tree := yaml.load(text))
            yaml.dump(tree, spec)
        elif part == "template" and seed:  # few such mutants build, so the first is a control
            template = specs / re.search(r"template: ([\w.]+)", text)[1]
            template.write_text(mutate_text(rng, template.read_text("utf-8")), "utf-8")
        try:
            sl.generate(specs, specs / "out")
        except sl.Error as error:
            assert re.match(rf"\S*{seed}[/\\]\S+: ", str(error)), f"mutant {seed}: {error}"
            assert "a fault in shaderloom" not in str(error), f"mutant {seed}: {error}"
            outcomes.add("refused")
        except Exception as error:
            raise AssertionError(f"mutant {seed} in {specs}") from error
        else:
            compile((specs / "out" / "ops.py").read_bytes(), "ops.py", "exec")
            for module in Path(specs, "out", "registry").glob("[!_]*.py"):
                runpy.run_path(str(module))
            outcomes.add("built")
        shutil.rmtree(specs)
    assert outcomes == {"built", "refused"}
