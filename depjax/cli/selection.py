"""The arguments that `depjax report`, `plot` and `predict` share."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import xarray as xr

    from depjax.analysis.limits import Setup

ResultFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="Results of `depjax run`, with the same problem, stream and seeds."
    ),
]
Measure = Annotated[
    str | None, typer.Option(metavar="NAME", help="The measure. [default: the first scalar one]")
]
Criterion = Annotated[
    str | None, typer.Option(metavar="NAME", help="The measure that tunes. [default: --measure]")
]
Tune = Annotated[bool, typer.Option(help="Tune each method's own axes on held-out seeds.")]
TuningSeeds = Annotated[
    int | None, typer.Option(metavar="N", help="How many seeds tune. [default: half]")
]
Maximize = Annotated[
    bool, typer.Option("--maximize", help="More is better, for a measure that does not say so.")
]
Minimize = Annotated[
    bool, typer.Option("--minimize", help="Less is better, though the runs drive the measure up.")
]
Partial = Annotated[
    bool, typer.Option("--partial", help="Show the readings so far of an unfinished sweep.")
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Compare results whose agreement cannot be checked.")
]
Select = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AXIS=VALUE", help="Keep one value of an axis, or method=LABEL; may be repeated."
    ),
]
Compare = Annotated[
    str | None,
    typer.Option(
        metavar="AXIS",
        help="Compare the values of a shared axis, such as the samplers. [default: the methods]",
    ),
]
Notes = Annotated[
    bool, typer.Option(help="With --no-notes, warnings and small print go to stderr only.")
]
Cost = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="The cost; a timed run adds seconds, updates, gradients and others."
    ),
]
Predict = Annotated[
    Path | None,
    typer.Option(
        metavar="CONFIG",
        help="The result's config, for the statistical limit or for coverage. Code that it names "
        "is run.",
    ),
]
Family = Annotated[
    str | None,
    typer.Option(metavar="AXIS", help="Take percentiles over this axis of problem instances."),
]
OneConstant = Annotated[
    bool,
    typer.Option(
        "--one-constant", help="Tune once for the whole family, and not for each instance."
    ),
]
Optimum = Annotated[
    float | None,
    typer.Option(metavar="X", help="Show the measure's gap to X, the value that it tends to."),
]
Solution = Annotated[
    str | None,
    typer.Option(metavar="X,Y,...", help="The solution that intervals should hold, for coverage."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of CONFIG; may be repeated."),
]


def load_setup(config: Path | None, overrides: list[str] | None) -> "Setup | None":
    """The problem, the stream and the measures of the config that `--predict` names."""
    if config is None:
        if overrides:
            raise ValueError("--set changes the config of --predict, and none is given")
        return None
    from depjax.config import load_config

    loaded = load_config(config, overrides or ())
    return loaded.problem, loaded.stream, loaded.measures


def show(text: str) -> None:
    """Print text in whatever encoding the terminal has."""
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(str.maketrans({"─": "-", "−": "-", "∞": "inf", "≤": "<="}))
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="")


def load_results(
    files: Sequence[Path], outputs: Sequence[Path] = (), partial: bool = False
) -> "dict[str, xr.DataTree]":
    """Each file's result under a short name, after checking that no output would replace one."""
    from depjax.base.files import check_outputs
    from depjax.config.paths import short_names
    from depjax.sweeps import load_result

    places = [file.resolve() for file in files]
    for file, place in zip(files, places, strict=True):
        if places.count(place) > 1:
            raise ValueError(f"{file} is given twice")
    results = [load_result(x, partial=partial) for x in files]
    check_outputs(outputs, inputs=files, input_checksums=checksums_read(results), force=True)
    names = short_names(str(file.absolute()) for file in files).values()
    return dict(zip(names, results, strict=True))


def checksums_read(results: "Iterable[xr.DataTree]") -> list[str]:
    """The SHA-256 of each file that the configs behind these results read."""
    read = [json.loads(result.attrs.get("files", "{}")) for result in results]
    return [checksum for files in read for checksum in files.values()]


def parse_solution(text: str | None) -> list[float] | None:
    """The numbers that `--solution` lists."""
    if text is None:
        return None
    try:
        return [float(part) for part in text.strip("[] ").replace("−", "-").split(",")]
    except ValueError:
        raise ValueError(f"--solution takes numbers such as 1,-0.5,2; got {text!r}") from None


def parse_selection(pairs: list[str] | None) -> dict[str, str]:
    """The axes and values that `--select` names."""
    selection = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"--select takes AXIS=VALUE, such as c=0.3; got {pair!r}")
        if name.strip() in selection:
            raise ValueError(
                f"--select names {name.strip()!r} twice; it keeps one value of an axis"
            )
        selection[name.strip()] = value.strip()
    return selection
