"""Device profiles: what a GPU that is not here can do, as a `DeviceInfo`.

The built-in ones are `templates/devices/NAME/profile.toml`. docs/other-gpus.md lists them.
"""

import argparse
import json
import os
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from shaderloom import templates
from shaderloom.codegen.errors import suggest
from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.backends.protocol import DeviceInfo, matrix_fields
from shaderloom.runtime.errors import Error

FORMAT = 1
FOLDER = Path(templates.__file__).parent / "devices"

_MOST_BYTES = 1 << 16
_DEVICE = TypeAdapter(DeviceInfo)
# A file lists every M x N x K product. `matrix_sizes` has the square ones.
_KEYS = [field.name for field in fields(DeviceInfo) if field.name != "matrix_sizes"]
_MAY_BE_ZERO = ("subgroup_size", "min_subgroup_size", "max_texture_extent", "max_texture_extent_2d")


class Mesa(BaseModel):
    """Which of Mesa's drivers compiles for a device, and what that driver's shim calls it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    driver: Literal["asahi", "freedreno", "intel", "radeon"]
    gpu: Annotated[str, Field(pattern=r"^\w*$")] = ""


class _Extras(BaseModel):
    matrix_shapes: list[tuple[PositiveInt, PositiveInt, PositiveInt]] = []
    mesa: Mesa | None = None


@dataclass(frozen=True)
class Profile:
    name: str  # a built-in one's, or its file's
    device: DeviceInfo
    mesa: Mesa | None = None


def add_argument(parser: "argparse._ActionsContainer") -> None:
    """Add `--as`, whose value is `args.profile`, for `read_profile`."""
    summary = f"a device that is not here: a file, or one of {', '.join(profile_names())}"
    parser.add_argument("--as", dest="profile", metavar="PROFILE", help=summary)


def profile_names() -> list[str]:
    """The names of the built-in profiles."""
    return sorted(path.parent.name for path in FOLDER.glob("*/profile.toml"))


def load_profile(profile: str | os.PathLike[str]) -> DeviceInfo:
    """The device of a built-in profile's name, or of a profile file."""
    return read_profile(profile).device


def read_profile(profile: str | os.PathLike[str]) -> Profile:
    """A built-in profile by its name, or a file."""
    if not isinstance(profile, str | os.PathLike):
        raise Error(f"a profile is a name or a file, not {profile!r:.60}")
    names = profile_names()
    path = FOLDER / profile / "profile.toml" if profile in names else Path(profile)
    if not os.path.isfile(path):
        raise Error(f"there is no profile `{profile}`: give a file, or one of {', '.join(names)}")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is past the limit of {_MOST_BYTES} bytes")
        data = tomllib.loads(path.read_text("utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise Error(f"{path}: the profile cannot be read: {error}") from None
    if (found := data.pop("format", None)) != FORMAT:
        raise Error(f"{path}: `format` is {found!r}, and this version reads format {FORMAT}")
    given = {name: data.pop(name) for name in _Extras.model_fields if name in data}
    if unknown := data.keys() - _KEYS:
        name = min(unknown)
        raise Error(f"{path}: `{name}` is not a field of a profile: {suggest(name, _KEYS)}")
    try:
        extras = _Extras.model_validate(given)
        device = _DEVICE.validate_python(data | matrix_fields(extras.matrix_shapes))
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(part for part in problem["loc"] if isinstance(part, str))
        raise Error(f"{path}: `{field}`: {problem['msg']}") from None
    if flaw := _flaw(device):
        raise Error(f"{path}: {flaw}")
    return Profile(str(profile) if profile in names else path.stem, device, extras.mesa)


def _flaw(device: DeviceInfo) -> str | None:
    if device.backend not in BACKENDS:
        return f"`backend` is {' or '.join(BACKENDS)}, not {device.backend!r}"
    for name in _KEYS:
        value, least = getattr(device, name), 0 if name in _MAY_BE_ZERO else 1
        numbers = value if isinstance(value, tuple) else (value,)
        if any(isinstance(number, int) and number < least for number in numbers):
            return f"`{name}` cannot be under {least}"
    if not ("subgroups" in device.features) <= device.min_subgroup_size <= device.subgroup_size:
        return "`min_subgroup_size` is at most `subgroup_size`, and is 0 only with no `subgroups`"
    return None


def write_profile(device: DeviceInfo, path: Path) -> None:
    """Write a new file, from which `load_profile` gives the same device."""
    values: dict[str, Any] = {name: getattr(device, name) for name in _KEYS}
    sides = device.matrix_shapes
    values["features"] = sorted(device.features)
    values["matrix_shapes"] = [sides[first : first + 3] for first in range(0, len(sides), 3)]
    # JSON's strings, numbers and lists are TOML's too, but that TOML wants DEL escaped.
    lines = (f"{name} = {json.dumps(v, ensure_ascii=False)}" for name, v in values.items())
    text = "\n".join(["# Written by `shaderloom doctor`.", f"format = {FORMAT}", "", *lines, ""])
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text.replace("\x7f", "\\u007f"))
    except FileExistsError:
        raise Error(f"{path} exists already\n  fix: remove it, or name a new file") from None
    except OSError as error:
        raise Error(f"{path}: it cannot be written: {error.strerror}") from None
