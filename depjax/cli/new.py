"""`depjax new`: start an experiment."""

import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

_FILES = {
    "algorithm.py": "an optimizer to replace with yours",
    "experiment.toml": "the problem, the data and the rivals",
}


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder, made if it is new.")],
) -> None:
    """Write a config and a small algorithm that run as they are."""
    from depjax.base.files import write_outputs

    for path in (folder / name for name in _FILES):
        if os.path.lexists(path):
            raise FileExistsError(f"{path} exists already; move it, or name another folder")
    templates = resources.files("depjax.cli") / "templates"
    write_outputs({folder / name: (templates / name).read_bytes() for name in _FILES})
    for name, purpose in _FILES.items():
        typer.echo(f"Wrote {folder / name}: {purpose}")
    config, result = (_quoted(folder / name) for name in ("experiment.toml", "result.nc"))
    typer.echo(f"\nNext:\n  depjax run {config} --out {result}")
    typer.echo(f"  depjax report {result}\n  depjax plot {result}")


def _quoted(path: Path) -> str:
    """The path as a shell argument that no command takes for an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
