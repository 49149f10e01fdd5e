"""`depjax report`."""

from pathlib import Path
from typing import Annotated

import typer

from depjax.cli import selection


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
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL",
            help="The method, or value of --compare, to compare with. [default: the first]",
        ),
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="FIRST LAST", help="Fit rates here. [default: the last two decades]"),
    ] = None,
    eps: Annotated[
        list[float] | None,
        typer.Option(help="A tolerance to reach; may be repeated."),
    ] = None,
    level: Annotated[float, typer.Option(help="The confidence level.")] = 0.95,
    table: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only scores, differences, rates, samples, limit, percentiles or coverage; "
            "exponent, of the samples against eps; or summary, the methods by the settings with "
            "the best in bold. May be repeated.",
        ),
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="text, markdown, latex or csv. [default: as --out ends]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write to this file instead.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Let --out replace a file that depjax did not write.")
    ] = False,
    notes: selection.Notes = True,
    x: selection.Cost = "samples",
    predict: selection.Predict = None,
    overrides: selection.Overrides = None,
    partial: selection.Partial = False,
    trust: selection.Trust = False,
    family: selection.Family = None,
    one_constant: selection.OneConstant = False,
    percentile: Annotated[
        list[float] | None,
        typer.Option(help="A percentile over the family; may be repeated. [default: 10, 50, 90]"),
    ] = None,
    optimum: selection.Optimum = None,
    solution: selection.Solution = None,
    checkpoint: Annotated[
        list[float] | None,
        typer.Option(metavar="N", help="Show coverage here; may be repeated. [default: the last]"),
    ] = None,
    entry: Annotated[
        list[int] | None,
        typer.Option(
            metavar="K",
            help="Show the coverage of this entry, counted from 0; may be repeated. [default: "
            "the mean over all entries]",
        ),
    ] = None,
) -> None:
    """Compare the methods of results: tuned scores, paired differences and rates."""
    from depjax.analysis import Table, report
    from depjax.analysis.partial import is_partial
    from depjax.analysis.reporting import OWN_ROWS
    from depjax.analysis.table import format_of, side_by_side
    from depjax.base.files import check_outputs, write_outputs

    format = format or ("text" if out is None else format_of(out))
    if maximize and minimize:
        raise ValueError("--maximize and --minimize contradict each other; give one of them")
    results = selection.load_results(file, partial=partial)
    inputs = file if predict is None else [*file, predict]
    checksums = selection.checksums_read(results.values())
    if out is not None:
        check_outputs([out], inputs=inputs, input_checksums=checksums, force=force)
    tables = report(
        results,
        measure,
        criterion=criterion,
        tuned=tune,
        tuning_seeds=tuning_seeds,
        maximize=maximize if maximize or minimize else None,
        baseline=baseline,
        window=window,
        eps=eps or None,
        select=selection.parse_selection(select),
        level=level,
        x=x,
        predict=selection.load_setup(predict, overrides),
        compare=compare,
        tables=table,
        notes=notes,
        trust=trust,
        family=family,
        one_constant=one_constant,
        percentiles=percentile or None,
        optimum=optimum,
        solution=selection.parse_solution(solution),
        checkpoints=checkpoint or None,
        entries=entry or None,
    )
    chosen = list(tables.values())
    if format == "csv" and any(map(is_partial, results.values())):
        # CSV has no caption, so a column carries the mark.
        chosen.append(Table(["partial"], [[1]] * len(chosen[0].rows)))
    if format == "csv" and len(tables) > 1 and (odd := [x for x in tables if x in OWN_ROWS]):
        raise ValueError(
            f"the table {odd[0]} has other rows than the other tables; save it as its own CSV"
        )
    parts = [side_by_side(chosen)] if format == "csv" else chosen
    text = "\n".join(part.render(format) for part in parts)
    if out is None:
        selection.show(text)
    else:
        write_outputs({out: text.encode()}, inputs=inputs, input_checksums=checksums, force=force)
        print(out)
