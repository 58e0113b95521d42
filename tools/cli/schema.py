"""`shaderloom schema`."""

import argparse
import json

from shaderloom.codegen.spec.json_schema import document


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    print(text(), end="")
    return 0


def text() -> str:
    return json.dumps(document(), indent=2) + "\n"
