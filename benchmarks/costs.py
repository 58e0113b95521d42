"""Fit a device's costs to measured times, and write them to templates/devices/NAME/costs.toml.

    python -m benchmarks shapes --seed 1 --save one.json
    python -m benchmarks shapes --seed 2 --save two.json
    python -m benchmarks.costs one.json two.json

Then generate again, and judge the new rules on a seed that they were not fitted on.
"""

import argparse
import json
from pathlib import Path

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.tools import cost_fitting
from shaderloom.tools.cost_fitting import Timing

from .variants import Shape

TEMPLATES = Path(__file__).parent.parent / "templates"


def read(paths: list[Path]) -> tuple[DeviceInfo, list[Timing]]:
    timings, devices = [], {}
    for path in paths:
        saved = json.loads(path.read_bytes())
        device = devices[saved["device"]["name"]] = DeviceInfo(**saved["device"])
        for record in saved["records"]:
            timings.append(Timing(Shape.from_json(record["shape"]).call(device), record["seconds"]))
    if len(devices) > 1:
        raise SystemExit(f"these timings are from {' and '.join(devices)}: fit one at a time")
    return device, timings


def main(paths: list[Path], folder: str | None = None) -> None:
    device, timings = read(paths)
    fits = cost_fitting.fit(TEMPLATES, device, timings)
    if not fits:
        raise SystemExit("no variant was timed often enough to fit: save more seeds")
    for fit in fits:
        print(f"{' '.join(fit.entry)}: {fit.timings} timings, error {fit.error:.0%}")
    new = cost_fitting.save(TEMPLATES, device, fits, folder)
    print(f"wrote {new.path}, which applies where {new.when}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit a device's costs to measured times.")
    parser.add_argument("timings", nargs="+", type=Path, help="what `shapes --save` wrote")
    parser.add_argument("--device", metavar="NAME", help="the folder under templates/devices/")
    arguments = parser.parse_args()
    main(arguments.timings, arguments.device)
