"""`depjax plot`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from depjax.cli import selection

PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # the point is TeX's


def command(
    file: selection.ResultFiles,
    measure: selection.Measure = None,
    criterion: selection.Criterion = None,
    tune: selection.Tune = True,
    tuning_seeds: selection.TuningSeeds = None,
    maximize: selection.Maximize = False,
    minimize: selection.Minimize = False,
    select: selection.Select = None,
    compare: selection.Compare = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(help="Only convergence, sensitivity, heatmap or coverage; may be repeated."),
    ] = None,
    band: Annotated[
        str,
        typer.Option(
            help="Around the mean: interval, sd, range or none. Around the median: quantiles "
            "(25-75), or two percentiles such as 10-90."
        ),
    ] = "interval",
    width: Annotated[
        str | None,
        typer.Option(
            metavar="LENGTH",
            help="For a paper: column (3.25in), or a width such as 6.75in, 8.5cm or 234pt. "
            "Draws convergence only, unless --kind is given.",
        ),
    ] = None,
    share_y: Annotated[bool, typer.Option(help="Give panels of one kind the same y-range.")] = True,
    ylim: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="LOW HIGH", help="The measure's range. An end may be auto."),
    ] = None,
    xlim: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="LOW HIGH", help="The range of the cost in convergence panels."),
    ] = None,
    notes: selection.Notes = True,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .pdf, .png or .svg file, or a folder. [default: beside the last FILE]"
        ),
    ] = None,
    x: selection.Cost = "samples",
    predict: selection.Predict = None,
    overrides: selection.Overrides = None,
    partial: selection.Partial = False,
    trust: selection.Trust = False,
    family: selection.Family = None,
    one_constant: selection.OneConstant = False,
    optimum: selection.Optimum = None,
    solution: selection.Solution = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that depjax did not write.")
    ] = False,
) -> None:
    """Draw results: convergence, sensitivity to the step constant, and heat maps."""
    from depjax.base.files import check_outputs, write_outputs
    from depjax.plots import plot_result, style
    from depjax.plots.figures import render

    if maximize and minimize:
        raise ValueError("--maximize and --minimize contradict each other; give one of them")
    out = out or file[-1].parent
    if out.is_dir() or not out.suffix:
        name = "+".join(path.stem for path in file)
        paths = [out / f"{name}.{suffix}" for suffix in ("pdf", "png")]
    elif out.suffix.lower() in (".pdf", ".png", ".svg"):
        paths = [out]
    else:
        raise ValueError(f"--out must be a folder or end in .pdf, .png or .svg; got {out}")
    results = selection.load_results(file, paths, partial)
    check_outputs(paths, force=force)
    with style():
        figure = plot_result(
            results,
            measure,
            kinds=kind,
            criterion=criterion,
            tuned=tune,
            tuning_seeds=tuning_seeds,
            maximize=maximize if maximize or minimize else None,
            select=selection.parse_selection(select),
            band=None if band == "none" else band,
            x=x,
            predict=selection.load_setup(predict, overrides),
            compare=compare,
            width=None if width is None else _inches(width),
            share_y=share_y,
            notes=notes,
            xlim=_limits("--xlim", xlim),
            ylim=_limits("--ylim", ylim),
            trust=trust,
            family=family,
            one_constant=one_constant,
            optimum=optimum,
            solution=selection.parse_solution(solution),
        )
        contents = {path: render(figure, path.suffix[1:].lower()) for path in paths}
    write_outputs(contents, inputs=file, force=force)
    print(*paths, sep="\n")


def _limits(flag: str, ends: tuple[str, str] | None) -> tuple[float | None, float | None] | None:
    if ends is None:
        return None
    try:
        low, high = (None if end == "auto" else float(end) for end in ends)
    except ValueError:
        raise ValueError(f"{flag} takes two numbers, or auto; got {' '.join(ends)}") from None
    return low, high


def _inches(width: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*) *([a-z]*)", "3.25" if width == "column" else width.strip())
    if found is None or found[2] not in PER_INCH:
        raise ValueError(f"--width takes column, or a length in in, cm, mm or pt; got {width!r}")
    return float(found[1]) / PER_INCH[found[2]]
