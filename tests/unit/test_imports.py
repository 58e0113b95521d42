"""Which folder may import which, and what each kind of use loads."""

import ast
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD_ONLY = {"jinja2", "ruamel", "yaml", "pydantic", "filelock"}


def imports(folder):
    """Each file, and the full name of each thing that it imports."""
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        package = ".".join(["shaderloom", *path.relative_to(ROOT).parts[:-1]])
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, f"{base}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("templates", ["numpy"]),
        ("codegen", ["filelock", "jinja2", "pydantic", "ruamel", "wgpu"]),
        ("generated", ["shaderloom.runtime.registry_v1"]),
        ("runtime", ["shaderloom.generated", "numpy", "platformdirs", "vulkan", "wgpu"]),
    ],
)
def test_a_folder_imports_only_what_it_may(folder, allowed):
    prefixes = tuple(f"{name}." for name in (f"shaderloom.{folder}", *allowed))
    found = [
        f"{path}: {name}"
        for path, name in imports(folder)
        if name.partition(".")[0] not in sys.stdlib_module_names
        and not f"{name}.".startswith(prefixes)
    ]
    assert not found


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
