"""`depjax arena`."""

import contextlib
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depjax.cli import selection

if TYPE_CHECKING:
    from depjax.arena.instances import Instance

_FILES = "arena.md", "arena.tex", "arena.csv", "arena.png", "arena.pdf"


def command(
    method: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE.py:NAME]",
            help="A function from a step constant to an optax transformation or a Method. "
            "Without it, the baselines are ranked.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the table and the figure. [default: arena, or arena/FILE-NAME]"
        ),
    ] = None,
    tried: Annotated[
        list[str] | None,
        typer.Option(
            "--try", metavar="NAME=A,B", help="Values for another argument; may be repeated."
        ),
    ] = None,
    configs: Annotated[
        list[Path] | None,
        typer.Option(
            "--instance",
            metavar="CONFIG",
            help="Add a config's problem, stream, samples and first measure; may be repeated.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An instance or baseline to keep; may be repeated."),
    ] = None,
    trials: Annotated[
        int, typer.Option(min=6, help="The tuning trials of each method on each instance.")
    ] = 36,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that depjax did not write.")
    ] = False,
) -> None:
    """Tune a method on standard instances, and rank it among the baselines."""
    from depjax.arena.entrants import BASELINES, entrant_of
    from depjax.arena.tournament import compete
    from depjax.base.files import check_outputs, write_outputs
    from depjax.config.file import data_files
    from depjax.config.names import Names

    new, entrants = None, {}
    if method is not None:
        if ":" not in method:
            raise ValueError(f"name the method as FILE.py:NAME or module:NAME; got {method!r}")
        new = method.rpartition(":")[2]
        if new.lower() in map(str.lower, BASELINES):
            new += " (new)"
        entrants[new] = entrant_of(Names(Path()).resolve(method), _parse_values(tried or []))
    elif tried:
        raise ValueError("--try gives values to a method of yours, and none is named")
    instances = _instances(configs or [], only or [], BASELINES)
    entrants |= {label: BASELINES[label] for label in _kept(BASELINES, only or [])}
    out = out or _default_folder(method)
    inputs = [file for config in configs or [] for file in (config, *data_files(config))]
    check_outputs([out / name for name in _FILES], inputs=inputs, force=force)
    standings = compete(instances, entrants, new, trials, lambda x: print(x, file=sys.stderr))

    from depjax import plots
    from depjax.arena import figure, tables
    from depjax.plots.figures import render

    table = tables.summary(standings)
    selection.show(table.render())
    contents = {
        out / "arena.md": table.render("markdown").encode(),
        out / "arena.tex": table.render("latex").encode(),
        out / "arena.csv": tables.details(standings).render("csv").encode(),
    }
    with plots.style():
        drawing = figure.draw(standings)
        contents |= {out / f"arena.{kind}": render(drawing, kind) for kind in ("png", "pdf")}
    write_outputs(contents, inputs=inputs, force=force)
    print(f"Wrote {', '.join(_FILES)} in {out}", file=sys.stderr)


def _default_folder(method: str | None) -> Path:
    """A folder for each method: `trial/mine.py:rule` gets `arena/trial-mine-rule`."""
    if method is None:
        return Path("arena")
    source, _, name = method.rpartition(":")
    if source.endswith(".py"):
        source = os.path.relpath(Path(source).expanduser()).removesuffix(".py")
    return Path("arena", "-".join(re.findall(r"\w+", f"{source} {name}")[-6:]))


def _kept(names: Collection[str], only: list[str]) -> list[str]:
    return [name for name in names if name in only] or list(names)


def _instances(
    configs: list[Path], only: list[str], baselines: Collection[str]
) -> "dict[str, Instance]":
    from depjax.arena.instances import INSTANCES, from_config
    from depjax.base.checks import suggest

    stems = [path.stem for path in configs]
    known = [*INSTANCES, *baselines, *stems]
    for stem in stems:
        if known.count(stem) > 1:
            raise ValueError(f"an instance is named after its config, and {stem!r} is taken")
    for name in only:
        if name not in known:
            raise ValueError(f"--only {name!r} is no instance or baseline{suggest(name, known)}")
    own = {name: instance for path in configs for name, instance in from_config(path)}
    kept = _kept([*INSTANCES, *stems], only)
    return {name: build() for name, build in INSTANCES.items() if name in kept} | own


def _parse_values(pairs: list[str]) -> dict[str, list[Any]]:
    """`beta=0.1,0.5` as numbers, truth values or else words."""

    def parsed(text: str) -> Any:
        for convert in (int, float, lambda x: {"true": True, "false": False}[x.lower()]):
            with contextlib.suppress(ValueError, KeyError):
                return convert(text)
        return text

    tried: dict[str, list[Any]] = {}
    for pair in pairs:
        name, _, texts = (part.strip() for part in pair.partition("="))
        values = [text.strip() for text in texts.strip("[]").split(",")]
        if not name.isidentifier() or not all(values):
            raise ValueError(f"--try takes NAME=A,B, such as beta=0.1,0.5; got {pair!r}")
        tried[name] = list(dict.fromkeys([*tried.get(name, []), *map(parsed, values)]))
    return tried
