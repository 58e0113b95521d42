"""The command line. A command is a module here with `configure(parser)` and `run(args)`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from ..runtime.errors import Error

_COMMANDS = {
    "generate": "build a folder of specs into an importable package",
    "check": "run every variant against its reference",
    "export": "write the dispatcher and shaders as C++, JavaScript or JSON",
    "doctor": "list devices, features and tools",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("shaderloom", description="GPU compute shaders from specs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # only the command in use is loaded
            module = import_module(f".{name}", __name__)
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
