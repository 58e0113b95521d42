"""The JSON Schema takes every spec that the generator takes, and refuses plain mistakes."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from shaderloom.codegen.spec import schema
from shaderloom.tools.cli import main
from shaderloom.tools.cli.schema import text

ROOT = Path(__file__).parents[3]
FOLDERS = (ROOT / "templates", ROOT / "examples" / "library")
SPECS = sorted(path for folder in FOLDERS for path in folder.rglob("*.yaml"))
VALIDATOR = Draft202012Validator(json.loads(text()))

SHORT_FORMS = """
op: f
inputs: {a: "R, C", b: [R, 3], c: [], d: 4, e: {shape: ..., optional: true}}
outputs:
  y: [R, ceil_div(C, 2)]
attrs: {by: f32, mode: {type: enum, values: [up, down], default: up}}
values: {two: 2, pair: [R, 1], signed: {value: -R, type: i32}}
assert: [R > 0, {that: C > 0, else: no columns}]
check: {ranges: {a: [0, C - 1], b: "0, 1.5"}, tolerance: {f16: 1}, cases: [{a: [1, 2]}]}
kernels:
  one:
    axes: {dtype: f32, tile: {m: 4}, wide: [true, false]}
    exclude: {wide: true}
    requires: subgroups
    when: true
    score: -1.5
    workgroup: 64
    grid: [R, 1]
    specialize: by
    prepack: {a: relu}
    scratch: {sums: R}
  two:
    when: [R > 1, C > 1]
    steps: {first: {template: f.wgsl.j2, for: item in a, params: {n: 3}}}
"""


def load(source):
    return list(YAML(typ="safe", pure=True).load_all(source))


def test_the_command_prints_a_valid_schema(capsys):
    assert main(["schema"]) == 0
    Draft202012Validator.check_schema(json.loads(capsys.readouterr().out))


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_it_takes_the_shipped_specs(path):
    for document in load(path):
        VALIDATOR.validate(document)


def test_a_part_may_supply_what_an_op_requires():
    VALIDATOR.validate({"op": "f", "include": ["shared.yaml:signature"]})
    VALIDATOR.validate({"parts": {"step": {"include": "other", "grid": "R", "inputs": {"x": "R"}}}})
    assert not VALIDATOR.is_valid({"op": "f"})
    assert not VALIDATOR.is_valid({"parts": {"step": {"gird": "R"}}})


def test_it_takes_every_short_form():
    (document,) = load(SHORT_FORMS)
    schema.OpSpec.model_validate(document)
    VALIDATOR.validate(document)
    VALIDATOR.validate({"extends": "matmul", "kernels": document["kernels"]})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("op: f", ""),
        ("op: f", "extends: f"),
        ("op: f", "family: {f: {inptus: {}}}"),
        ("workgroup:", "workgrup:"),
        ("requires: subgroups", "requires: subgroup"),
        ("optional: true", "optional: maybe"),
        ("type: enum", "type: word"),
        ("by: f32", "by: float"),
        ("f16: 1", "f64: 1"),
        ("score: -1.5", "score: {a: 1}"),
    ],
)
def test_it_refuses_a_mistake(old, new):
    (document,) = load(SHORT_FORMS.replace(old, new))
    assert not VALIDATOR.is_valid(document)
