"""`shaderloom cmake`."""

import argparse
import runpy
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from shaderloom.codegen.emit import cpp
from shaderloom.codegen.package.export import files
from shaderloom.runtime.errors import Error
from shaderloom.tools.generate import BUILTIN, as_user_error


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what shaderloom_add_model passes for a SCRIPT").add_argument
    add("--script", type=Path, help="run it as `python SCRIPT OUT NAME ARGUMENT...`")
    add("-o", "--out", type=Path, help="the folder that it must export to")
    add("--name", help="the name that it must export as")
    add("--argument", action="append", default=[], help="a further argument; it may be repeated")
    add("--depfile", type=Path, metavar="FILE", help="list the modules that it imported")


def run(args: argparse.Namespace) -> int:
    given = (args.script, args.out, args.name, args.depfile)
    if not any(given):
        print((Path(cpp.__file__).parent / "cmake").as_posix())
        return 0
    if not all(given):
        raise Error("--script, --out, --name and --depfile go together")
    if not args.script.is_file():
        raise Error(f"there is no script {args.script}")
    script, out, depfile = (path.absolute() for path in (args.script, args.out, args.depfile))
    with as_user_error():
        files.check_depfile(depfile, out.resolve())
    _run_script(script, [str(out), args.name, *args.argument])
    if not (out / f"{args.name}.cpp").is_file():
        fix = 'call sl.export(methods, sys.argv[1], to="cpp", name=sys.argv[2])'
        raise Error(f"{script} did not write {args.name}.cpp to {out}\n  fix: {fix}")
    files.write_depfile(depfile, out, BUILTIN, (), modules=[script, *_own_modules()])
    return 0


def _run_script(script: Path, arguments: Sequence[str]) -> None:
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ended:
        if ended.code:
            raise


def _own_modules() -> Iterator[Path]:
    """The files of the modules in use, less those that were installed."""
    kinds = ("stdlib", "platstdlib", "purelib", "platlib")
    installed = [sysconfig.get_path(kind) for kind in kinds]
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        path = Path(file).absolute() if isinstance(file, str) else None
        if path and path.is_file() and not any(map(path.is_relative_to, installed)):
            yield path
