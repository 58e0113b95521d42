"""Shared parts: how they merge, where their mistakes are told, and what depends on them."""

import textwrap

import pytest

import shaderloom as sl
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.spec import includes, signatures, specs, variants
from shaderloom.tools.cli import main
from shaderloom.tools.generate import BUILTIN

FILES = {
    "ops/scale.yaml": """
        op: scale
        include: shared.yaml:signature
        attrs: {by: f32}
        assert: [R < 100]
        parts:
          small: {include: shared.yaml:kernel, when: R < 10, params: {first: 1}}
          even: {include: shared.yaml:kernel, when: [R % 2 == 0], params: {first: 2, second: 3}}
        kernels:
          plain:
            include: [small, even]
            template: scale.wgsl.j2
            params: {own: 4}
    """,
    "shared.yaml": """
        parts:
          signature:
            inputs: {x: R}
            outputs: {y: R}
            attrs: {by: i32, shift: {type: f32, default: 1.0}}
            assert: [R > 0]
          kernel:
            when: R > 1
            params: {first: 0, second: 0, own: 0, base: 5}
            workgroup: 32
    """,
    "ops/scale.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) * params.by + {{ base }}; }",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
    return folder


def load(folder, files):
    problems = []
    loaded = specs.load(write(folder, files), BUILTIN, problems)
    for spec in loaded:
        variants.expand(signatures.analyse(spec, problems), problems)
    if problems:
        raise BuildError(*problems)
    return loaded


def test_own_fields_win_then_earlier_parts_and_conditions_add_up(tmp_path):
    (spec,) = load(tmp_path, FILES)  # shared.yaml is not a spec
    assert [(name, attr.type) for name, attr in spec.op.attrs.items()] == [
        ("by", "f32"),
        ("shift", "f32"),
    ]
    assert [check.that for check in spec.op.assertions] == ["R < 100", "R > 0"]
    kernel = spec.kernels["plain"]
    assert kernel.when == ["R < 10", "R % 2 == 0", "R > 1"]
    params = {name: param.value for name, param in kernel.params.items()}
    # `even` overrides the part that it shares with `small`, though `small` included it first.
    assert params == {"own": "4", "first": "1", "second": "3", "base": "5"}


def test_members_steps_and_whole_kernels_can_come_from_parts(tmp_path):
    text = """
        parts:
          step: {template: a.wgsl.j2, workgroup: 8}
          kernels: {kernels: {both: {axes: {dtype: f16}, steps: {one: {include: step}}}}}
          shifted: {attrs: {shift: f32}}
        ---
        family: {plain: , shifted: {include: shifted}}
        include: kernels
        inputs: {x: R}
        outputs: {y: R}
        kernels: {both: {steps: {one: {workgroup: 16}}, params: {include: 1}}}
    """
    plain, shifted = load(tmp_path, {"op.yaml": text})
    assert (list(plain.op.attrs), list(shifted.op.attrs)) == ([], ["shift"])
    kernel = plain.kernels["both"]
    assert kernel.axes == {"dtype": ["f16"]} and "include" in kernel.params
    assert (kernel.steps["one"].template, kernel.steps["one"].workgroup) == ("a.wgsl.j2", ["16"])


SPEC, SHARED = "ops/scale.yaml", "shared.yaml"
# Each row: the file, the text to change and what to, the line, part of the cause, part of the fix.
MISTAKES = [
    (SHARED, "R > 1", "Q > 1", 8, "`Q` is not defined", ""),
    (SHARED, "workgroup:", "workgrup:", 10, "unknown field `workgrup`", "`workgroup`"),
    (SHARED, "type: f32", "type: float", 5, "cannot be 'float'", "`f32`"),
    (SHARED, "when: R > 1", "include: kernel", 8, "kernel -> kernel", "third part"),
    (SHARED, "  kernel:\n", "  kernel: 1\n          other:\n", 7, "a part is a mapping", ""),
    (SPEC, "[small, even]", "[small, evn]", 10, "has no part `evn`", "`even`"),
    (SPEC, "include: [", "includes: [", 10, "unknown field `includes`", "`include`"),
    (SPEC, "shared.yaml:sig", "shard.yaml:sig", 2, "no file `shard.yaml`", "shared.yaml"),
    (SPEC, "shared.yaml:sig", "../../x.yaml:sig", 2, "outside the spec folder", ""),
    (SPEC, "shared.yaml:signature", "shared.yaml", 2, "does not name a part", "FILE.yaml:NAME"),
    (SPEC, "[small, even]", "[shared.yaml: kernel]", 10, "does not name a part", "no space"),
    (SPEC, "shared.yaml:signature", "shaderloom/common/activations.yaml:x", 2, "no part", ""),
]


@pytest.mark.parametrize("row", MISTAKES, ids=lambda row: row[2])
def test_a_mistake_is_told_once_in_the_file_that_has_it(tmp_path, row):
    name, old, new, line, cause, fix = row
    assert old in FILES[name]
    with pytest.raises(BuildError) as caught:
        load(tmp_path, FILES | {name: FILES[name].replace(old, new, 1)})
    (problem,) = caught.value.problems
    assert (problem.place.path, problem.place.line) == (tmp_path / name, line)
    assert cause in problem.cause and fix in problem.fix


def test_a_circle_through_two_files_is_refused(tmp_path):
    files = {
        "a.yaml": "op: f\ninclude: one\nparts: {one: {include: b.yaml:two}}",
        "b.yaml": "parts: {two: {include: a.yaml:one}}",
    }
    with pytest.raises(BuildError, match=r"b.yaml:1: .* one -> two -> one"):
        load(tmp_path, files)


def numbered(count, line):
    return "".join(line.format(n, n + 1) for n in range(count))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        # Each level doubles the paths to the last.
        (
            "include: p0\nparts:\n  p40: {}\n"
            + numbered(40, "  p{0}: {{include: [p{1}, p{1}]}}\n"),
            includes.MAX_NESTING,
        ),
        (
            f"include: [{numbered(70, 'p{0}, ')}]\nparts:\n" + numbered(70, "  p{0}: {{}}\n"),
            includes.MAX_INCLUDES,
        ),
        (
            f"parts: {{big: {{doc: {'x' * 60_000}}}}}\nkernels:\n"
            + numbered(100, "  k{0}: {{include: big}}\n"),
            includes.MAX_NODES,
        ),
    ],
    ids=["deep", "many", "large"],
)
def test_includes_past_a_limit_are_refused(tmp_path, text, limit):
    with pytest.raises(BuildError, match=rf"op.yaml:\d+: .*limit of {limit}\b"):
        load(tmp_path, {"op.yaml": f"op: f\n{text}"})


def test_a_folder_of_parts_alone_is_no_library(tmp_path):
    with pytest.raises(BuildError, match="no file here has `op`"):
        load(tmp_path, {SHARED: FILES[SHARED]})


@pytest.mark.needs("shaderc")
def test_editing_a_part_rebuilds_the_ops_that_include_it(tmp_path):
    folder, out = write(tmp_path / "specs", FILES), tmp_path / "out"
    for base in ("5", "77"):
        write(folder, {SHARED: FILES[SHARED].replace("base: 5", f"base: {base}")})
        sl.generate(folder, out)
        assert f"+ {base};" in (out / "shaders/scale/scale_plain.wgsl").read_text("utf-8")


@pytest.mark.needs("shaderc")
def test_the_depfile_lists_parts_outside_the_folder_s_listing(tmp_path):
    spec = FILES[SPEC].replace("shared.yaml", ".parts/shared.yaml")
    spec = spec.replace("include: .parts/shared.yaml:signature", "include: [signed, activated]")
    spec = spec.replace(
        "parts:\n",
        """parts:
          signed: {include: .parts/shared.yaml:signature}
          activated: {include: shaderloom/common/activations.yaml:activation}\n""",
    )
    files = {SPEC: spec, ".parts/shared.yaml": FILES[SHARED]}
    folder = write(tmp_path / "specs", files | {"ops/scale.wgsl.j2": FILES["ops/scale.wgsl.j2"]})
    depfile = tmp_path / "kernels.d"
    arguments = ["export", folder, "--to", "json", "-o", tmp_path / "out", "--depfile", depfile]
    assert main(list(map(str, arguments))) == 0
    listed = depfile.read_text("utf-8")
    assert ".parts/shared.yaml" in listed and "common/activations.yaml" in listed
