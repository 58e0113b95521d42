"""Which folder may import which, and what each kind of use loads."""

import ast
import functools
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD_ONLY = {"jinja2", "ruamel", "yaml", "pydantic", "filelock"}
#: The folders in order. Each may import those that it lists, and these libraries.
ALLOWED = {
    "templates": (["runtime.formats"], ["numpy"]),
    "runtime/formats": (["runtime.errors"], ["numpy"]),
    "codegen": (["runtime.formats"], ["filelock", "jinja2", "numpy", "pydantic", "ruamel", "wgpu"]),
    "generated": (["runtime.registry_v1"], []),
    "runtime": (
        ["generated"],
        ["ml_dtypes", "filelock", "numpy", "platformdirs", "vulkan", "wgpu"],
    ),
    "importers": (
        ["generated", "runtime"],
        ["google", "ml_dtypes", "numpy", "onnx", "torch", "xxhash"],
    ),
}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["shaderloom", *(part for part in parts if part not in ("api", "__init__"))])


@functools.cache
def imports(folder):
    """For each module, the full name of each thing that it imports, wherever it does so."""
    found = {}
    for path in sorted((ROOT / folder).rglob("*.py")):
        names = found[module_name(path)] = []
        package = module_name(path.with_name("__init__.py"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    assert found
    return found


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_what_it_may(folder):
    ours, libraries = ALLOWED[folder]
    allowed = [f"shaderloom.{name}" for name in (folder.replace("/", "."), *ours)] + libraries
    found = [
        f"{module}: {name}"
        for module, names in imports(folder).items()
        for name in names
        if name.partition(".")[0] not in sys.stdlib_module_names
        and not f"{name}.".startswith(tuple(f"{prefix}." for prefix in allowed))
    ]
    assert not found


def test_imports_form_no_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    everything = {}
    for folder in (*ALLOWED, "tools", "api"):
        everything |= imports(folder)
    graph = {
        module: {name if name in everything else name.rpartition(".")[0] for name in names}
        for module, names in everything.items()
    }
    TopologicalSorter(graph).prepare()  # a CycleError names the circle


def test_api_holds_only_the_public_names():
    assert set(imports("api")) == {"shaderloom", "shaderloom.__main__"}


def python(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(("backend", "other"), [("vulkan", "wgpu"), ("wgpu", "vulkan")])
def test_running_loads_no_generator_and_only_the_ops_that_run(tmp_path, backend, other):
    code = f"""if True:
        import sys, shaderloom as sl
        device = sl.Device({backend!r})
        graph = sl.Graph(device)
        graph.output("y", sl.ops.add(graph.input("x", (1,), "f32"), 1.0))
        assert graph.run({{"x": sl.ops.add(device.tensor([1.0]), 1.0)}})["y"].numpy() == [3]
        print(*sys.modules)"""
    loaded = python(code, tmp_path)
    assert not {name.partition(".")[0] for name in loaded} & {*BUILD_ONLY, other}
    assert not {"shaderloom.codegen", "shaderloom.templates"} & set(loaded)
    assert [name for name in loaded if ".registry." in name] == [
        "shaderloom.generated.registry.add"
    ]


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("state", ["missing", "broken"])
def test_generate_needs_no_built_in_package(tmp_path, state):
    package, caches = tmp_path / "shaderloom", shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "api", package, ignore=caches)
    for folder in ("codegen", "runtime", "templates", "tools"):
        shutil.copytree(ROOT / folder, package / folder, ignore=caches)
    if state == "broken":
        (package / "generated").mkdir()
        (package / "generated" / "__init__.py").write_text("<<<<<<< ours")
    code = f"""if True:
        import sys
        sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in f.__module__]
        from shaderloom.tools import cli
        assert cli.main(["generate", {str(ROOT / "examples" / "library")!r}, "-o", "out"]) == 0
        print(cli.__file__)"""
    assert Path(python(code, tmp_path)[-1]).resolve().is_relative_to(package.resolve())
    assert (tmp_path / "out" / "ops.py").exists()
