"""Where shaderloom keeps what it can rebuild."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """`SHADERLOOM_CACHE`, or else the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("SHADERLOOM_CACHE"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("shaderloom", appauthor=False)
