"""The project's tasks. `./nox` runs the checks, and `./nox -l` lists everything."""

import shutil
import sys
import tempfile
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / ".ci"))

from environment import ROOT, Environment
from hosts import provide_chromium, provide_compilers, provide_swiftshader
from mesa import provide_mesa

nox.needs_version = ">=2025.2.9"
# The sessions share one virtual environment, which `Environment` keeps.
nox.options.default_venv_backend = "none"

GENERATE = ("shaderloom", "generate", "templates", "-o", "generated")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting with ruff."""
    env = Environment(session, groups=["lint"])
    env.run("ruff", "check")
    env.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the package's types with mypy."""
    env = Environment(session, groups=["types"])
    # mypy cannot follow `package-dir`. A strict editable install lays the package out as links.
    # It misses files added later, so it is made for each run and for mypy alone.
    with tempfile.TemporaryDirectory() as target:
        strict = "--config-settings=editable_mode=strict"
        env.run(
            "python", "-m", "pip", "install", "-q", "--no-deps", "-t", target, strict, "-e", "."
        )
        links = [path.read_text().strip() for path in Path(target).glob("*.pth")]
    env.run("mypy", "-p", "shaderloom", *session.posargs, MYPYPATH="".join(links))


@nox.session
def fresh(session: nox.Session) -> None:
    """Fail if generated/ is out of date."""
    Environment(session, tools=True).run(*GENERATE, "--check")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the quick tests that need no browser or pretrained model. Arguments go to pytest."""
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    env.add_to_path(provide_compilers(session, ROOT / ".nox" / "tools"))
    chosen = "not slow and not models and not browser and not swiftshader and not mesa"
    chosen += " and not mutants"
    env.run("pytest", "-n", "2", "--dist", "loadgroup", "-m", chosen, *session.posargs)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the soak tests and others that `tests` leaves to CI. Arguments go to pytest."""
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    env.add_to_path(provide_compilers(session, ROOT / ".nox" / "tools"))
    env.run("pytest", "-n", "2", "--dist", "loadgroup", "-m", "slow", *session.posargs)


@nox.session(default=False)
def variants(session: nox.Session) -> None:
    """Check every built-in variant, where `tests` checks a sample. Arguments go to pytest."""
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    arguments = ["--every-variant", "tests/device/templates/test_variants.py"]
    arguments += ["tests/unit/templates/test_other_gpus.py"]
    arguments += ["tests/device/templates/test_sanitized.py"]
    env.run("pytest", "-n", "2", "--dist", "loadgroup", *arguments, *session.posargs)


@nox.session(default=False)
def mutants(session: nox.Session) -> None:
    """Plant mistakes in the built-in kernels, and count how many `check` catches."""
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    env.run("pytest", "-s", "-m", "mutants", "tests/device/tools/test_mutants.py", *session.posargs)


@nox.session(default=False)
def browser(session: nox.Session) -> None:
    """Check the library, compiled models and pages in Chromium. Arguments go to the check."""
    provide_chromium(session)
    env = Environment(session, groups=["tests", "browser"], tools=True)
    env.add_to_path(provide_compilers(session, ROOT / ".nox" / "tools"))
    env.run("shaderloom", "check", "--browser", *session.posargs)
    tests = ["tools/test_browser", "tools/test_compile_js", "tools/test_compile_js_weights"]
    tests.append("examples/test_classifier_page")
    env.run("pytest", "-m", "browser", *(f"tests/device/{name}.py" for name in tests))


@nox.session(default=False)
def swiftshader(session: nox.Session) -> None:
    """Check the built-in library on Chromium's Vulkan driver. Arguments go to pytest."""
    driver = provide_swiftshader(session)
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    arguments = ["-n", "2", "-m", "swiftshader", "tests/device/templates/test_swiftshader.py"]
    env.run("pytest", *arguments, *session.posargs, VK_DRIVER_FILES=str(driver))


@nox.session(default=False)
def spills(session: nox.Session) -> None:
    """Compile the built-in library for GPUs that are not here, and print registers and spills."""
    mesa = provide_mesa(session, ROOT / ".nox" / "tools" / "mesa-compilers")
    env = Environment(session, groups=["tests"], tools=True, validation=True)
    env.run("pytest", "-m", "mesa", "tests/unit/tools/test_mesa.py", SHADERLOOM_MESA=str(mesa))
    profiles = ["amd_rdna3", "adreno_740", "adreno_630", "apple_m1"]
    if any(mesa.glob("usr/lib*/**/libintel_noop_drm_shim.so")):
        profiles += ["intel_iris_xe", "intel_lunar_lake", "intel_arc"]
    else:
        session.warn("Intel is untested, as its shim is missing: see docs/other-gpus.md")
    for profile in profiles:
        env.run("shaderloom", "check", "--as", profile, *session.posargs, SHADERLOOM_MESA=str(mesa))


@nox.session(default=False)
def wheel(session: nox.Session) -> None:
    """Build a wheel, install it outside the checkout, and generate and run kernels there."""
    env = Environment(session, groups=["wheel"], tools=True)
    with tempfile.TemporaryDirectory() as folder:
        env.run("python", "-m", "build", "--outdir", folder, quiet=True)
        # With --install-only, nothing has run.
        for built in Path(folder).glob("*.whl"):
            shutil.copytree(ROOT / "examples" / "library", Path(folder, "library"))
            shutil.copy(ROOT / ".ci" / "try_wheel.py", folder)
            with session.chdir(folder):
                user = env.separate(Path(folder, "venv"))
                user.run("python", "-m", "pip", "install", "-q", "--no-compile", str(built))
                user.run("shaderloom", "generate", "library", "-o", "my_kernels")
                user.run("python", "try_wheel.py", str(ROOT))


@nox.session(default=False)
def generate(session: nox.Session) -> None:
    """Rebuild generated/ from templates/, and then the reference pages in docs/."""
    env = Environment(session, tools=True)
    env.run(*GENERATE, *session.posargs)
    env.run("python", ".ci/ops_page.py")
    env.run("python", ".ci/api_page.py")


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Build the example library, and run it and the built-in kernels on both backends."""
    Environment(session, tools=True).run("python", "examples/demo.py", *session.posargs)


@nox.session(default=False)
def models(session: nox.Session) -> None:
    """Run the tests that need pretrained models, PyTorch or JAX. Arguments go to pytest."""
    env = Environment(
        session,
        groups=["tests", "models", "frameworks"],
        extras=["examples"],
        tools=True,
        validation=True,
    )
    env.add_program("llama-debug", "llama.cpp=*=cpu*")
    env.run("pytest", "-m", "models", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Run the benchmarks. Arguments go to them."""
    env = Environment(session, groups=["models"], extras=["examples", "plot"], tools=True)
    env.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(default=False)
def run(session: nox.Session) -> None:
    """Run any command with the package and its tools: ./nox -s run -- shaderloom doctor"""
    if not session.posargs:
        session.error("give a command, as in: ./nox -s run -- python examples/classify.py")
    Environment(session, extras=["examples"], tools=True).run(*session.posargs)
