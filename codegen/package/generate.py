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

from .build_cache import Made, Stamp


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
    root, out = root.resolve(), out.resolve()
    with writing(root, out) as name:
        if check:
            return _build(root, out, builtin, None, progress)
        stamp = Stamp(cache / "builds" / f"{name}.json", root, builtin, out)
        if (count := stamp.unchanged()) is not None:
            return Report(count, (), ())
        return _build(root, out, builtin, stamp, progress)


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
    stamp = Stamp(cache / "builds" / f"{_name(out)}.json", root, builtin, out)
    return stamp.unchanged() is not None


def _name(out: Path) -> str:
    return hashlib.blake2b(os.fsencode(out), digest_size=12).hexdigest()


def _build(
    root: Path,
    out: Path,
    builtin: Path | None,
    stamp: Stamp | None,
    progress: Callable[[int, int], None],
) -> Report:
    """Build the ops that the stamp does not vouch for. With no stamp, only compare."""
    from shaderloom.codegen.spec.specs import Spec

    from . import output, stages

    folder = output.Folder(out)
    folder.require_package()
    kept: dict[str, Made] = {}

    def pick(loaded: list[Spec]) -> list[Spec]:
        if stamp:
            edited = {spec.name for spec in loaded if str(spec.document.path) in stamp.changed}
            kept.update({name: op for name, op in stamp.current.items() if name not in edited})
        return [spec for spec in loaded if spec.name not in kept]

    library = stages.render(root, builtin, pick, kept)
    trusted = bool(stamp and stamp.trusted)
    built = stages.compile_all(
        library, folder, compile=bool(stamp), same_toolkit=trusted, progress=progress
    )
    records = {name: row for name, row in folder.binaries.items() if output.op_of(name) in kept}
    files = stages.package(library, built, records)
    changed, unused = folder.differences(files)
    removed = [name for name in unused if output.op_of(name) not in (None, *kept)]
    ops = kept | library.made
    if stamp:
        if changed or removed:
            folder.replace({name: files[name] or b"" for name in changed}, removed)
        stamp.save(ops)
    return Report(sum(op.variants for op in ops.values()), tuple(changed), tuple(removed))
