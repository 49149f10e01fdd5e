"""`depjax predict`."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depjax.cli import selection

if TYPE_CHECKING:
    from depjax.theory import Prediction


def command(
    config: Annotated[Path, typer.Argument(help="A TOML file. Code that it names is run.")],
    overrides: selection.Overrides = None,
    error: Annotated[
        float | None, typer.Option(help="Also give the samples for this root mean square error.")
    ] = None,
) -> None:
    """Print what theory predicts for a config's problem and stream, and run no sweep."""
    from depjax.analysis.results import setting_text
    from depjax.base.axis import find_axes, select
    from depjax.base.checks import real
    from depjax.base.conversions import in_precision
    from depjax.config import load_config
    from depjax.theory import predict

    error = None if error is None else real("--error", error, above=0)
    loaded = load_config(config, overrides or ())
    axes, refused = find_axes((loaded.problem, loaded.stream)), []
    places = list(itertools.product(*(range(len(axis)) for axis in axes.values())))
    for place in places:
        indices = dict(zip(axes, place, strict=True))
        heading = setting_text({name: axes[name].labels[i] for name, i in indices.items()})
        try:
            with in_precision(loaded.precision == "float64"):
                prediction = predict(*select((loaded.problem, loaded.stream), indices))
        except ValueError as reason:
            refused.append(f"at {heading}: {reason}" if heading else str(reason))
            continue
        rows = _rows(prediction, loaded.samples, error)
        width = max(map(len, rows))
        lines = [heading or config.name, *(f"  {k:<{width}}  {text}" for k, text in rows.items())]
        if place != places[-1]:
            lines.append("")
        selection.show("\n".join(lines) + "\n")
    if refused:
        raise ValueError("\n".join(refused))


def _rows(prediction: "Prediction", samples: int, error: float | None) -> dict[str, str]:
    import numpy as np

    from depjax.theory.field import flat

    errors = prediction.standard_errors

    def vector(tree: Any, digits: int) -> str:
        numbers = flat(tree).round(12) + 0.0
        shown = ", ".join(f"{x:.{digits}g}" for x in numbers[:12])
        if len(numbers) > 12:
            shown += f", ... ({len(numbers):,} in all)"
        return f"[{shown}]"

    def point(name: str, digits: int) -> str:
        text = vector(getattr(prediction, name), digits)
        return text if errors is None else f"{text} ± {vector(errors[name], 2)}"

    def trace(name: str, divisor: int = 1) -> str:
        text = f"{np.trace(getattr(prediction, name)) / divisor:.5g}"
        if errors is None:
            return text
        # The sum of the diagonal's errors is an upper bound on that of the trace.
        spread = errors["trace"] if name == "covariance" else np.trace(errors[name])
        return f"{text} ± {spread / divisor:.2g}"

    rows = {
        "kind": "exact" if errors is None else "estimated from long runs, ± one standard error",
        "solution": point("solution", 8),
        "reached from": vector(prediction.start, 4),
        "free directions": f"{prediction.free_directions} of {len(prediction.covariance)}",
        "long-run variance of the noise": trace("long_run_covariance"),
        "n × squared error of the average": trace("covariance"),
        f"its squared error at n = {samples:,}": trace("covariance", samples),
        "squared error of the iterate / step": trace("last_iterate_covariance"),
        "bias / step": "undefined" if prediction.bias is None else point("bias", 4),
    }
    if error is not None:
        rows[f"samples for an error of {error:g}"] = f"{prediction.samples_for(error):,}"
    return rows
