"""Running a compiler so that Ctrl-C works, and so that no shader can make it grow without end."""

import contextlib
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    seconds: int  # of the processor's time
    megabytes: int


def run(
    command: Sequence[str],
    limits: Limits,
    *,
    data: bytes = b"",
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Run a program on some input. One that is stopped for its time has a negative status.

    Only Linux lets the limits be set. Elsewhere the program is stopped by the clock alone.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=environment
    ) as process:
        try:
            output, log = process.communicate(data, _restrain(process.pid, limits))
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, -1, b"", b"")
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, log)


def _restrain(process: int, limits: Limits) -> float:
    """Set a process's limits. Returns how long to wait for it, allowing for a busy machine."""
    if sys.platform != "linux":
        return 3 * limits.seconds
    import resource

    wanted = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: limits.seconds,
        resource.RLIMIT_DATA: limits.megabytes << 20,
    }
    for kind, most in wanted.items():
        with contextlib.suppress(OSError, ValueError):  # it has ended, or its limit is lower
            resource.prlimit(process, kind, (most, most))
    return 60 * limits.seconds


def interruptibly(function: Callable[[], T]) -> T:
    """Call native code on another thread, as Python handles no signal until such a call returns."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while not wait([future], 0.1).done:  # an endless wait cannot be interrupted on Windows
        pass
    thread.join()
    return future.result()
