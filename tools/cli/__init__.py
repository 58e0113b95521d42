"""The command line. A command is a module here with `configure(parser)` and `run(args)`."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from shaderloom.runtime.errors import Error

_COMMANDS = {
    "init": "write a small working library to start from",
    "generate": "build a folder of specs into an importable package",
    "check": "run every variant against its reference",
    "replay": "run a failure that `check` saved, and show where its wrong elements fall",
    "export": "write the dispatcher and shaders as C++, JavaScript or JSON",
    "compile": "write an ONNX model as JavaScript or C++, with its weights",
    "cmake": "print the folder of the CMake package, which builds a model into a target",
    "list": "list a library's ops, or the variants of one",
    "show": "print a variant's source",
    "explain": "say why each variant wins, loses or is ruled out for a call",
    "schema": "print the JSON Schema of specs, for editors",
    "run": "run an ONNX model, and print its plan or its profile",
    "bench": "time an op's variants side by side",
    "tune": "find the fastest variants on this device, and use them from now on",
    "doctor": "list devices, features and tools",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to load, so only when it is asked for

        print(f"shaderloom {version('shaderloom')}")
        parser.exit()


def _show_warning(message: Warning | str, *_place: object, **_options: object) -> None:
    """Python would add a line of our own source, which tells a user nothing."""
    print(f"warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("shaderloom", description="GPU compute shaders from specs.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # only the command in use is loaded
            module = import_module(f".{name}", __name__)
            module.configure(command)
            command.set_defaults(run=module.run)
            parser, argv = command, argv[1:]
            break
    else:
        parser.parse_args(argv)  # no command: this prints the help or the error, and exits
    args = parser.parse_intermixed_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return int(args.run(args))
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `shaderloom list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
