"""Generating and exporting into folders that shaderloom 0.1 wrote."""

import json
import shutil
from pathlib import Path

import pytest

import shaderloom as sl
from shaderloom.codegen.package.export.filters import Filters
from shaderloom.tools.export import export

RELEASE = Path(__file__).parents[2] / "frozen" / "release_0_1"
OTHER = {
    "other.yaml": """
        op: other
        inputs: {x: N}
        outputs: {y: N}
        kernels: {k: {template: k.wgsl.j2}}
    """,
    "k.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i); }",
}
PLAIN = Filters(dtypes=["f32"], layouts=["row_major"])

pytestmark = pytest.mark.needs("shaderc")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["package", "export", "export_cpp.zip", "export_js.zip"])
def test_its_files_are_replaced_and_edited_copies_of_them_stay(name, write_specs, tmp_path):
    out, specs = tmp_path / "out", write_specs(OTHER)
    (shutil.unpack_archive if name.endswith(".zip") else shutil.copytree)(RELEASE / name, out)
    mine = {}
    for file, data in contents(out).items():
        copy = Path(file).with_name(f"my_{Path(file).name}")
        (out / copy).write_bytes(mine.setdefault(copy.as_posix(), data + b"\n"))

    def write(folder):
        if name == "package":
            sl.generate(specs, folder)
        else:
            export(specs, "json", folder, filters=PLAIN)
        return contents(folder)

    expected = write(tmp_path / "fresh") | mine
    assert write(out) == expected
    assert write(out) == expected  # now by the new manifest


def test_every_field_of_its_export_manifest_is_still_written(tmp_path):
    def fields(value, path=""):
        if isinstance(value, dict):
            for key, item in value.items():
                yield f"{path}.{key}", type(item)
                yield from fields(item, f"{path}.{key}")
        for item in value if isinstance(value, list) else ():
            yield from fields(item, path)

    export(RELEASE / "specs", "json", tmp_path, ops=["scale", "flat"], filters=PLAIN)
    old, new = (
        json.loads((f / "manifest.json").read_bytes()) for f in (RELEASE / "export", tmp_path)
    )
    assert (old["format"], new["format"]) == (1, 2)
    assert set(fields(old)) - set(fields(new)) == set()


def test_its_tuning_table_can_be_baked_into_an_export(tmp_path):
    (table,) = (RELEASE / "tuning").glob("vulkan-*.json")
    report = export(
        RELEASE / "specs", "json", tmp_path, ops=["scale"], filters=PLAIN, tuning=[table]
    )
    (op,) = report.library.ops
    assert [entry.tensors[0].shape for entry in op.tuning] == [(6, 6), (40, 6)]
    # A winner whose shader the toolkit now writes differently is reported as stale.
    winners = [entry.variant for entry in op.tuning if entry.variant] + report.stale
    assert sorted(winners) == ["scale_tiled_1", "scale_tiled_2"]
