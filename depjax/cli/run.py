"""`depjax run`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    config: Annotated[Path, typer.Argument(help="A TOML file. Code that it names is run.")],
    out: Annotated[
        Path | None, typer.Option(help="The result. [default: the config's name with .nc]")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key; may be repeated."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this dask scheduler's workers.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Discard the work that is saved in the output.")
    ] = False,
    update: Annotated[
        bool,
        typer.Option("--update", help="Accept a change; recompute the methods that it touches."),
    ] = False,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Go on from saved work whose trace cannot be matched."),
    ] = False,
) -> None:
    """Run a sweep or a search. Run it again to resume it, or to compute what you have added."""
    from depjax.base.checks import counted
    from depjax.config import load_config
    from depjax.sweeps.cluster import connect

    out = out or config.with_suffix(".nc")
    if out.resolve() == config.resolve():
        raise ValueError(f"--out {out} is the config itself; choose another name")
    with connect(scheduler) if scheduler else contextlib.nullcontext() as client:
        experiment = load_config(config, overrides or ())
        try:
            result = experiment.run(
                progress=True, out=out, force=force, client=client, update=update, trust=trust
            )
        except KeyboardInterrupt:
            so_far = f", and depjax report --partial {out} shows the readings so far"
            ending = so_far if experiment.search is None else ""
            print(f"Interrupted. The same command goes on from here{ending}.", file=sys.stderr)
            raise typer.Exit(130) from None
    runs = sum(node["diverged"].size for node in result.children.values())
    print(
        f"{out}: {counted(runs, 'run')} of {counted(experiment.samples, 'sample')}, "
        f"{result.attrs['diverged_runs']} diverged.\n"
        f"Next: depjax report {out}, or depjax plot {out}"
    )
