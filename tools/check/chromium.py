"""Headless Chromium with WebGPU, showing a folder. Nothing is served over a socket."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from shaderloom.runtime.errors import Error

if TYPE_CHECKING:
    from playwright.sync_api import Page, Route

#: WebGPU needs a secure origin, which this counts as.
ORIGIN = "http://localhost"

_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
)
_TYPES = {".html": "text/html", ".js": "text/javascript"}
_FLAGS = ("--enable-unsafe-webgpu", "--disable-component-update")
_USE_VULKAN = ("--enable-features=Vulkan",) if sys.platform == "linux" else ()
_ON_GPU = ("--enable-gpu", *_USE_VULKAN)
# Have a loop clear workgroup memory. SwiftShader's own way takes it seconds to compile.
_ON_CPU = ("--disable-dawn-features=use_vulkan_zero_initialize_workgroup_memory_extension",)
_HAS_GPU = "async () => (await navigator.gpu?.requestAdapter())?.info.isFallbackAdapter === false"


def find_chromium() -> str:
    chosen = os.environ.get("SHADERLOOM_CHROMIUM")
    if found := next(filter(None, map(shutil.which, [chosen] if chosen else _NAMES)), None):
        return found
    cause = f"SHADERLOOM_CHROMIUM is `{chosen}`, which is no program" if chosen else ""
    fix = "install Chromium or Chrome, or set SHADERLOOM_CHROMIUM to its program"
    raise Error(f"{cause or 'Chromium was not found'}\n  fix: {fix}")


@contextmanager
def open_page(folder: Path) -> Iterator["Page"]:
    """An empty page, on a GPU if there is one, with the folder's files under `ORIGIN`."""
    program, folder = find_chromium(), folder.resolve()
    try:
        from playwright import sync_api
    except ImportError:
        raise Error("driving a browser needs Playwright\n  fix: pip install playwright") from None

    def serve(route: "Route") -> None:
        path = Path(os.path.normpath(folder / unquote(urlsplit(route.request.url).path[1:])))
        if path == folder:
            route.fulfill(body="<!doctype html>", content_type="text/html")
        elif path.is_relative_to(folder) and path.is_file():
            route.fulfill(path=path, content_type=_TYPES.get(path.suffix))
        else:
            route.fulfill(status=404)

    try:
        with sync_api.sync_playwright() as playwright:
            # Asking for a GPU where there is none can leave Chromium with no adapter at all.
            for flags in (_ON_GPU, _ON_CPU):
                arguments = [*_FLAGS, *flags]
                with playwright.chromium.launch(executable_path=program, args=arguments) as browser:
                    tab = browser.new_page()
                    tab.route(f"{ORIGIN}/**", serve)
                    tab.goto(f"{ORIGIN}/")
                    if flags == _ON_CPU or tab.evaluate(_HAS_GPU):
                        yield tab
                        return
    except sync_api.Error as error:
        raise Error(f"{program}: {error.message.strip().splitlines()[0]}") from None
