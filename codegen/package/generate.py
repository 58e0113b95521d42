"""One build of a spec folder into a package, locked against others and skipped when needless."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from shaderloom.codegen.errors import Place, fail

from . import left_out
from .build_cache import BuildCache, OpRecord


@dataclass(frozen=True)
class Report:
    """What a build did or, for a check, would have to do. Files are named from the package."""

    variants: int
    written: tuple[str, ...]
    removed: tuple[str, ...]


def generate(
    root: Path,
    out: Path,
    *,
    builtin: Path | None,
    cache: Path,
    check: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """The built-in library gets bundles of shaders, and any other a file for each shader.

    With no shaderc, such another is built without the SPIR-V that it does not hold already.
    """
    root, out = root.resolve(), out.resolve()
    with writing(root, out):
        if check:
            return _build(root, out, builtin, None, progress)
        last_build = _last_build(root, out, builtin, cache)
        if (count := last_build.unchanged()) is not None:
            return Report(count, (), ())
        return _build(root, out, builtin, last_build, progress)


@contextlib.contextmanager
def writing(root: Path, out: Path) -> Iterator[str]:
    """Lock an output folder that is safe to replace, and give a name that stands for it."""
    if not root.is_dir():
        raise fail(Place(root), "this is not a folder", "name the folder that has the specs")
    if root.is_relative_to(out) or Path.cwd().is_relative_to(out):
        holds = "the specs" if root.is_relative_to(out) else "the working directory"
        raise fail(Place(out), f"the output folder holds {holds}", "give -o a folder of its own")
    name = _name(out)
    try:
        with FileLock(Path(tempfile.gettempdir(), f"shaderloom-{name}.lock"), mode=0o666):
            yield name
    except OSError as error:
        cause = f"cannot write the package: {error.strerror or error}"
        raise fail(Place(Path(error.filename or out)), cause, "the old output is intact") from None


def known_fresh(root: Path, out: Path, *, builtin: Path | None, cache: Path) -> bool:
    """Whether the cache vouches that nothing has changed since `out` was built."""
    root, out = root.resolve(), out.resolve()
    return _last_build(root, out, builtin, cache).unchanged() is not None


def _last_build(root: Path, out: Path, builtin: Path | None, cache: Path) -> BuildCache:
    last_build = BuildCache(cache / "builds" / f"{_name(out)}.json", root, builtin, out)
    if left_out.read(out).shaders and not _shaderc_is_absent():
        last_build.forget()
    return last_build


def _shaderc_is_absent() -> bool:
    from shaderloom.codegen.compilers import shaderc  # slow to load, so not for a needless build

    return shaderc.is_absent()


def _name(out: Path) -> str:
    return hashlib.blake2b(os.fsencode(out), digest_size=12).hexdigest()


def _build(
    root: Path,
    out: Path,
    builtin: Path | None,
    last_build: BuildCache | None,
    progress: Callable[[int, int], None],
) -> Report:
    """Build the ops that the cache does not vouch for. With no cache, only compare."""
    from shaderloom.codegen.spec.specs import Spec

    from . import contents, output, stages

    folder = output.Folder(out)
    folder.require_package()
    kept: dict[str, OpRecord] = {}

    def pick(loaded: list[Spec]) -> list[Spec]:
        if last_build:
            edited = {spec.name for spec in loaded if str(spec.document.path) in last_build.changed}
            kept.update({name: op for name, op in last_build.current.items() if name not in edited})
        return [spec for spec in loaded if spec.name not in kept]

    library = stages.render(root, builtin, pick, kept)
    trusted = bool(last_build and last_build.trusted)
    bundled = root == builtin
    partial = not bundled and _shaderc_is_absent()
    built = stages.compile_all(
        library,
        folder,
        compile=bool(last_build),
        same_toolkit=trusted,
        needs_spirv=lambda source: not partial,
        progress=progress,
    )
    files = contents.package(library, built, folder, kept, bundled=bundled, partial=partial)
    changed, unused = folder.differences(files)
    removed = [name for name in unused if output.op_of(name) not in kept]
    ops = kept | library.records
    if last_build:
        if changed or removed:
            folder.replace({name: files[name] or b"" for name in changed}, removed)
        last_build.save(ops)
    return Report(sum(op.variants for op in ops.values()), tuple(changed), tuple(removed))
