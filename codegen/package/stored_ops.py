"""An op's model in a user's package, so that a graph that calls it is exported with no specs."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shaderloom.codegen import model
from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.files import NOTE

#: A field that the model gains needs a default, or else this must change.
FORMAT = 2
_AGAIN = "run `shaderloom generate` again"


def file_of(op: str) -> str:
    return f"registry/{op}.json"


def text(op: model.OpInfo) -> str:
    stored = {"note": NOTE, "format": FORMAT, "op": asdict(replace(op, spec_files=()))}
    return json.dumps(stored, separators=(",", ": ")) + "\n"


def read(package: Path, op: str) -> model.OpInfo:
    path = package / file_of(op)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise fail(Place(path), "a newer shaderloom generated this", "upgrade shaderloom")
        found = TypeAdapter(model.OpInfo).validate_python(_with_tuples(stored["op"]))
    except (OSError, ValueError, LookupError, TypeError):
        cause = f"exporting `{op}` needs this file, which is missing or damaged"
        raise fail(Place(path), cause, _AGAIN) from None
    steps = model.Library((found,), {}).steps()
    if stored["format"] == 1 and any(b.dtype == "bool" for step in steps for b in step.bindings):
        raise fail(Place(path), f"the shaders of `{op}` hold a bool in four bytes, not one", _AGAIN)
    return found


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
