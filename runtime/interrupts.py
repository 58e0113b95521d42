"""Surviving Ctrl-C, which Python may raise at any line.

The runtime keeps to three rules. A cache gains an entry only once that is complete. A change of
several steps is marked as under way, and what it leaves half done is thrown away. A change to a
user's data, which cannot be thrown away, is finished before the interrupt is passed on.
"""

from collections.abc import Callable

from .errors import Error


def to_completion(action: Callable[..., None], *args: object) -> None:
    """Call an action that is safe to repeat, and repeat it if it is interrupted.

    A second interrupt does stop it, so that the user can always get out.
    """
    try:
        action(*args)
    except Error:
        raise
    except BaseException:
        action(*args)
        raise
