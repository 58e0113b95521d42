"""One build of a spec folder into a package, locked against others and skipped when needless."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from .errors import Place, fail
from .sources import files_under

_STAMP_FORMAT = 1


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
        stamp = _Stamp(cache / "builds" / f"{name}.json", root, builtin, out)
        if not check and (count := stamp.unchanged()) is not None:
            return Report(count, (), ())
        report = _build(root, out, builtin, check, stamp.same_toolkit(), progress)
        if not check:
            stamp.save(report.variants)
        return report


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
    stamp = _Stamp(cache / "builds" / f"{_name(out)}.json", root, builtin, out)
    return stamp.unchanged() is not None


def _name(out: Path) -> str:
    return hashlib.blake2b(os.fsencode(out), digest_size=12).hexdigest()


def _build(
    root: Path,
    out: Path,
    builtin: Path | None,
    check: bool,
    same_toolkit: bool,
    progress: Callable[[int, int], None],
) -> Report:
    from . import build, output  # slow to load, and a build with nothing to do needs neither

    folder = output.Folder(out)
    library = build.render(root, builtin)
    built = build.compile_all(
        library,
        folder,
        compile=not check,
        same_toolkit=same_toolkit and not check,
        progress=progress,
    )
    files = build.package(library, built)
    changed, removed = folder.differences(files)
    if not check and (changed or removed):
        folder.replace({name: files[name] or b"" for name in changed}, removed)
    return Report(len(built), tuple(changed), tuple(removed))


class _Stamp:
    """A note in the cache of what the last build read and wrote. Losing it costs only time."""

    def __init__(self, path: Path, root: Path, builtin: Path | None, out: Path) -> None:
        self.path, self.out = path, out
        self.toolkit = _contents(files_under(Path(__file__).parent))
        folders = dict.fromkeys([root, builtin] if builtin else [root])
        self.inputs = _contents(file for folder in folders for file in files_under(folder))
        try:
            self.last = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            self.last = {}

    def _now(self) -> dict[str, str | int]:
        entries = []
        for folder, children, names in os.walk(self.out):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(names):
                status = os.lstat(f"{folder}/{name}")
                entries.append((name, status.st_size, status.st_mtime_ns, status.st_ino))
        outputs = hashlib.blake2b(ascii(entries).encode()).hexdigest()
        return {"format": _STAMP_FORMAT, "toolkit": self.toolkit, "outputs": outputs}

    def same_toolkit(self) -> bool:
        return self._now().items() <= self.last.items()

    def unchanged(self) -> int | None:
        """The number of variants, if nothing has changed since the last build."""
        same = self.last.get("inputs") == self.inputs and self.same_toolkit()
        return self.last.get("variants") if same else None

    def save(self, variants: int) -> None:
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            state = self._now() | {"inputs": self.inputs, "variants": variants}
            self.path.write_text(json.dumps(state))


def _contents(files: Iterable[Path]) -> str:
    digest = hashlib.blake2b()
    for file in files:
        digest.update(os.fsencode(file) + b"\0")
        with contextlib.suppress(OSError):
            # Nothing larger can be a spec or a template.
            if file.is_file() and file.stat().st_size <= 1 << 20:
                digest.update(file.read_bytes() + b"\0")
    return digest.hexdigest()
