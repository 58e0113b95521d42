"""A package, a tuning table and an export that shaderloom 0.1 wrote still run."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.emit.python.spelling import Speller, local
from shaderloom.runtime import registry_v1 as r
from shaderloom.runtime.tuning.entries import identity
from shaderloom.runtime.tuning.folders import table_path
from shaderloom.tools.library import open_library

RELEASE = Path(__file__).parents[2] / "frozen" / "release_0_1"

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def package():
    return open_library(RELEASE / "package").package


def scaled(device, scale, rng, rows, columns):
    """The variant that ran, once its result is known to be right."""
    x = rng.standard_normal((rows, columns), np.float32)
    y = scale(device.tensor(x), by=4.0)
    np.testing.assert_array_equal(y.numpy(), 4 * x)
    return y.variant


def test_the_package_chooses_and_runs(device, package, rng):
    shapes = [(6, 6), (300, 6), (300, 7)]
    chosen = [scaled(device, package.ops.scale, rng, *shape) for shape in shapes]
    assert chosen == ["scale_plain", "scale_tiled_1", "scale_plain"]
    assert package.ops.flat(device.tensor(np.ones((2, 3)))).shape == (6,)


def test_its_extension_serves_only_calls_that_leave_unread_attrs_alone(
    device, open_device, package
):
    with open_device(device.info.backend, libraries=[package]) as extended:
        x = extended.tensor([-2.0, 3.0])
        assert sl.ops.leaky_relu(x).variant == "leaky_relu_usual_slope"
        assert sl.ops.leaky_relu(x, alpha=0.5).numpy().tolist() == [-1, 3]


def test_the_table_picks_a_stored_and_a_shipped_winner(device, open_device, package, tmp_path, rng):
    """A table belongs to one driver, so the copy names the one that is here."""
    info = device.info
    (frozen,) = (RELEASE / "tuning").glob(f"{info.backend}-*.json")
    table = json.loads(frozen.read_bytes())
    assert table_path(tmp_path, SimpleNamespace(**table["device"])).name == frozen.name
    assert identity(info).keys() == table["device"].keys()
    shutil.copytree(RELEASE / "tuning" / "variants", tmp_path / "variants")
    table_path(tmp_path, info).write_text(json.dumps(table | {"device": identity(info)}))
    with open_device(info.backend, tuning=tmp_path) as tuned:
        chosen = [scaled(tuned, package.ops.scale, rng, rows, 6) for rows in (6, 40, 20)]
    assert chosen == ["scale_tiled_2", "scale_tiled_1", "scale_plain"]


def evaluated(let, tree, env, **names):
    """A rule of a manifest, with the meaning that the toolkit gives to its operators today."""

    def as_tuples(tree):
        return tuple(map(as_tuples, tree)) if isinstance(tree, list) else tree

    names |= {"e": env, "r": r}
    for name, value in [*let, ("result", tree)]:
        names[local(name)] = eval(Speller({})(as_tuples(value)), names)
    return names["result"]


@dataclass(frozen=True, eq=False)
class Exported(r.Library):
    """A host that follows docs/manifest.md, as far as the op `scale` needs."""

    manifest: dict = None

    def op(self, name):
        op = self.manifest["ops"][name]

        def derive(env):
            for stage in op["derive"]:
                for key, tree in stage["let"]:
                    setattr(env, key, evaluated([], tree, env))

        return r.Op(
            name,
            tuple(r.Input(i["name"], i["pattern"], tuple(i["dims"])) for i in op["inputs"]),
            tuple((output["name"], output["dtype"]) for output in op["outputs"]),
            tuple(r.Attr(attr["name"], attr["type"], attr["default"]) for attr in op["attrs"]),
            derive,
        )

    def variants(self, name):
        return tuple(map(self.variant, self.manifest["ops"][name]["variants"]))

    def variant(self, entry):
        steps = tuple(map(self.step, entry["steps"]))
        fields = {key: entry[key] for key in ("name", "kernel", "axes", "layouts")}
        variant = r.Variant(key=int(entry["key"], 16), steps=steps, **fields)
        when = tuple((test["text"], self.rule(test["rule"])) for test in entry["when"])
        return replace(variant, when=when, score=self.rule(entry["score"]))

    def rule(self, rule):
        return lambda env: evaluated(rule["let"], rule["value"], env)

    def step(self, step):
        params = step["launch"]["params"]
        assert [param["offsets"] for param in params] == [[16 + 4 * i] for i in range(len(params))]
        codes = "".join({"u32": "I", "f32": "f"}[param["type"]] for param in params)

        def launch(env, index, workgroup):
            trees = [step["launch"]["grid"], *(param["value"] for param in params)]
            let = step["launch"]["let"]
            grid, *values = (evaluated(let, tree, env, workgroup=workgroup) for tree in trees)
            return r.Launch(grid, tuple(values))

        return r.Step(
            name=step["name"],
            key=int(step["key"], 16),
            bindings=tuple(r.Binding(**binding) for binding in step["bindings"]),
            params=f"<4I{codes}{step['params_bytes'] - 16 - 4 * len(codes)}x",
            workgroup=self.rule(step["workgroup"]),
            launch=launch,
            flexible=bool(step["launch"]["constants"]),
        )


def test_the_export_manifest_is_enough_to_choose_and_run(device, rng):
    manifest = json.loads((RELEASE / "export" / "manifest.json").read_bytes())
    library = Exported("", str(RELEASE / "export" / "registry"), ("scale",), manifest=manifest)

    def scale(x, by):
        return r.call(library, "scale", (x,), (by,), None)[0]

    chosen = [scaled(device, scale, rng, rows, 6) for rows in (6, 300)]
    assert chosen == ["scale_plain", "scale_tiled_1"]
