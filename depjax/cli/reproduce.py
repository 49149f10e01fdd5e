"""`depjax reproduce`."""

import importlib
import os
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

_FIRST = ("complexity", "mixing", "figure1")


def figure_names() -> list[str]:
    """Every script in `experiments/` that has a config of the same name."""
    configs = [file.name.removesuffix(".toml") for file in files("depjax.configs").iterdir()]
    names = {name for name in configs if (files("depjax.experiments") / f"{name}.py").is_file()}
    return [*(name for name in _FIRST if name in names), *sorted(names.difference(_FIRST))]


def command(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="The figures. [default: all]")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Small, rough versions.")] = False,
    out: Annotated[
        Path | None, typer.Option(help="The folder. [default: figures, or figures/quick]")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that depjax did not write.")
    ] = False,
) -> None:
    """Regenerate the figures and tables."""
    if quick:  # compiling is nearly all of such a run
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    from depjax.base.checks import suggest
    from depjax.base.files import check_outputs

    known = figure_names()
    for name in names or ():
        if name not in known:
            raise ValueError(f"there is no figure {name!r}{suggest(name, known)}")
    names = list(dict.fromkeys(names or known))
    out = out or Path("figures/quick" if quick else "figures")
    usual = [out / f"{name}.{suffix}" for name in names for suffix in ("md", "pdf", "png")]
    check_outputs(usual, force=force or _holds_the_committed_figures(out))
    for number, name in enumerate(names, 1):
        script = importlib.import_module(f"depjax.experiments.{name}")
        print(f"[{number}/{len(names)}] {name}: {str(script.__doc__).splitlines()[0]}", flush=True)
        began = time.monotonic()
        write_figure(script.main, out, quick, force)
        print(f"{name} took {time.monotonic() - began:.0f} s\n", flush=True)
    print(f"The figures are in {out}")


def _holds_the_committed_figures(out: Path) -> bool:
    """Whether `out` is the folder `figures` of the clone that depjax runs from."""
    return out.resolve() == Path(str(files("depjax"))).resolve().parent / "figures"


def write_figure(main: Callable[[Path, bool], None], out: Path, quick: bool, force: bool) -> None:
    """Run a figure's script in a scratch folder, so that `out` gets all of its files or none."""
    from depjax.base.files import write_outputs

    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), quick)
        contents = {out / path.name: path.read_bytes() for path in Path(scratch).iterdir()}
    write_outputs(contents, force=force or _holds_the_committed_figures(out))
