"""Device profiles: what a GPU that is not here can do, as a `DeviceInfo`.

The built-in ones are `templates/devices/NAME/profile.toml`. docs/limits.md lists them.
"""

import tomllib
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shaderloom import templates
from shaderloom.runtime.backends.protocol import DeviceInfo, matrix_fields
from shaderloom.runtime.errors import Error

FORMAT = 1
FOLDER = Path(templates.__file__).parent / "devices"

_DEVICE = TypeAdapter(DeviceInfo)
_SHAPES = TypeAdapter(dict[str, list[tuple[int, int, int]]])
# A file lists every M x N x K product. `matrix_sizes` has the square ones.
_KEYS = {field.name for field in fields(DeviceInfo)} - {"matrix_sizes"}


def profile_names() -> list[str]:
    """The names of the built-in profiles."""
    return sorted(path.parent.name for path in FOLDER.glob("*/profile.toml"))


def load_profile(profile: str | Path) -> DeviceInfo:
    """The device of a built-in profile's name, or of a profile file."""
    names = profile_names()
    path = FOLDER / profile / "profile.toml" if profile in names else Path(profile)
    if not path.is_file():
        raise Error(f"there is no profile `{profile}`: give a file, or one of {', '.join(names)}")
    try:
        data = tomllib.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise Error(f"{path}: the profile cannot be read: {error}") from None
    if (found := data.pop("format", None)) != FORMAT:
        raise Error(f"{path}: `format` is {found!r}, and this version reads format {FORMAT}")
    shapes = {"matrix_shapes": data.pop("matrix_shapes", [])}
    if unknown := data.keys() - _KEYS:
        raise Error(f"{path}: `{min(unknown)}` is not one of {', '.join(sorted(_KEYS))}")
    try:
        products = _SHAPES.validate_python(shapes)["matrix_shapes"]
        return _DEVICE.validate_python(data | matrix_fields(products))
    except ValidationError as error:
        problem = error.errors()[0]
        raise Error(f"{path}: `{problem['loc'][0]}`: {problem['msg']}") from None
