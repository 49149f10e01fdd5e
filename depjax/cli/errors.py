"""Errors and warnings as a few lines on standard error."""

import linecache
import sys
import traceback
from typing import Any

_EXPECTED = (ValueError, TypeError, OSError, MemoryError, NotImplementedError)


def show_warning(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
    """Stands in for `warnings.showwarning`."""
    kind = "note" if category.__name__ == "DepjaxWarning" else category.__name__
    print(f"{kind}: {message}", file=sys.stderr)


def show_error(error: BaseException) -> None:
    """Print the cause, and the user's own lines that led to it, without the frames of JAX."""
    lines = _users_lines(error)
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, SyntaxError) and error.filename:
        message = error.msg
        lines.append(_locate(error.filename, error.lineno or 1))
    if type(error).__module__.startswith("jax"):
        message = message.partition("\n")[0]  # the rest is about JAX's internals
    if not isinstance(error, _EXPECTED) or not message:
        message = f"{type(error).__name__}: {message}"
    print(f"error: {message[:1500]}", *lines[-3:], sep="\n", file=sys.stderr)
    if not lines and not isinstance(error, _EXPECTED):
        print("Set DEPJAX_TRACEBACK=1 to see where this came from.", file=sys.stderr)


def _users_lines(error: BaseException | None) -> list[str]:
    from depjax.sweeps.saved.description import is_user_module

    lines: list[str] = []
    while error is not None and not lines:
        lines = [
            _locate(frame.f_code.co_filename, number)
            for frame, number in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename.endswith(".py")
            and is_user_module(frame.f_globals.get("__name__", "depjax"))
        ]
        error = error.__cause__
    return lines


def _locate(file: str, number: int) -> str:
    linecache.checkcache(file)
    return f"  {file}, line {number}:\n    {linecache.getline(file, number).strip()}"
