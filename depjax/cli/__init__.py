"""The `depjax` command. Each subcommand imports JAX only once it runs, so `--help` is instant."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import depjax
from depjax.cli.errors import show_error, show_warning

_COMMANDS = (
    "new",
    "run",
    "predict",
    "report",
    "plot",
    "arena",
    "reproduce",
    "learn",
    "inspect",
    "fetch",
)
CACHE_BYTES = 2**29
"""The most that the compiled programs take on the disk once a command has ended."""


def make_app() -> typer.Typer:
    """The command line. Each subcommand is the function `command` of the module of its name."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in _COMMANDS:
        app.command(name)(importlib.import_module(f"depjax.cli.{name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if "jax" not in sys.modules:
        _keep_compiled_programs()
        # JAX and xarray make millions of lasting objects. Searching them takes a third of a short
        # command, much of that as Python exits.
        gc.set_threshold(500_000, 50, 100)
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        # A cache that is full or cut short costs a compilation and nothing else.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        try:
            typer.main.get_command(make_app()).main(arguments, prog_name="depjax")
        except SystemExit as stop:
            return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except Exception as error:
            if os.environ.get("DEPJAX_TRACEBACK"):
                raise
            show_error(error)
            return 1
    return 0


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"depjax {depjax.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Constrained nonconvex stochastic optimization with dependent data."""


def _keep_compiled_programs() -> None:
    """Turn on JAX's compilation cache, unless the user has set it up. JAX reads this on import.

    JAX is given no limit on the size, since it would then scan the folder at every write.
    """
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("depjax") / "compiled"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.01")
        atexit.register(_trim_cache, folder, time.time())


def _trim_cache(folder: Path, began: float) -> None:
    """After a command that added programs, delete the least recently used until the rest fit."""
    with contextlib.suppress(OSError):  # there is no cache, or another command is trimming it
        if folder.stat().st_mtime < began:
            return
        files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file()]
        files.sort(key=lambda file: max(file[0].st_atime, file[0].st_mtime), reverse=True)
        total = 0
        for status, path in files:
            total += status.st_size
            if total > CACHE_BYTES:
                Path(path).unlink()
