"""A result beside the statistical limit of the problem and the stream that it ran on."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import PyTree

from depjax import theory
from depjax.analysis.combining import Results, named_results
from depjax.analysis.costs import cost_name
from depjax.analysis.pairing import Pair
from depjax.analysis.results import entry_dims, index_of, recorded, setting_text
from depjax.base import Axis, Stream
from depjax.base.axis import cells, find_axes, select
from depjax.base.conversions import in_precision
from depjax.base.measures import MeasureLike, OutputRule, as_rule
from depjax.measures.stationarity import Parameters
from depjax.methods import Gradient
from depjax.optim import sgd
from depjax.problems import Problem
from depjax.theory.field import flat
from depjax.theory.limit import read_at_limit
from depjax.theory.prediction import source_of

Setup = tuple[Problem | Axis, Stream | Axis, Mapping[str, MeasureLike]]
"""The problem, the stream and the measures that were given to `sweep`."""


def statistical_limit(
    results: Results,
    setup: Setup,
    data: xr.Dataset,
    measure: str,
    counts: Sequence[int],
    trust: bool = False,
) -> xr.Dataset:
    """For each setting of `data`: the `prediction`, the measure `at_solution`, and its `limit`.

    The limit is the measure's mean at the least error that is possible after `counts` samples. In a
    setting that has no limit, the numbers are NaN, and the attribute `notes` gives the reason.
    `has_slope` says where the measure is not stationary at θ*, so that a ratio would mean nothing.
    """
    _check_form(setup)
    if (cost := cost_name(data)) != "samples":
        raise ValueError(f"the statistical limit is against samples, and not against {cost}")
    if measure not in setup[2]:
        raise ValueError(f"the measures to predict have no {measure!r}; they have {list(setup[2])}")
    if entry_dims(data[measure]) or not len(counts) or min(counts) < 1:
        raise ValueError("the statistical limit is for a scalar measure, after a sample or more")
    from depjax.sweeps.saved.estimates import with_estimates_in

    first = next(iter(named_results(results).values()))
    setup = *setup[:2], with_estimates_in(recorded(first, "identity", "measures"), setup[2])
    of_points = {
        name: one
        for name, one in setup[2].items()
        if not any(as_rule(rule).reads_state for rule in cells(one))
    }
    if measure not in of_points:
        raise ValueError(f"{measure!r} reads the method's state, so it has no limit")
    for name, result in named_results(results).items():
        _check_same(name, result, (setup[0], setup[1], of_points), measure, trust)
    parts = *setup[:2], setup[2][measure]
    axes = find_axes(parts)
    coords = _coordinates(parts, data)
    shape = tuple(map(len, coords.values()))
    predictions = np.empty(shape, object)
    optima, limits = np.full(shape, np.nan), np.full((*shape, len(counts)), np.nan)
    has_slope, failures = np.zeros(limits.shape, bool), []
    for place, setting, (problem, stream, one) in _settings(parts, coords):
        try:
            problem = problem.under(stream)
            predictions[place] = prediction = theory.predict(problem, stream)
            law = getattr(source_of(stream), "law", _no_law)
            core = as_rule(one).prepare(problem, stream).core
            found = read_at_limit(prediction, problem, law, core, counts)
            optima[place], limits[place], has_slope[place] = found
        except ValueError as error:
            failures.append(f"at {setting_text(setting)}: {error}" if axes else str(error))
            if len(failures) == optima.size:
                raise ValueError(failures[0]) from error
    notes = [f"Note: there is no statistical limit {failure}." for failure in failures]
    variables = {
        "prediction": (list(axes), predictions),
        "at_solution": (list(axes), optima),
        "limit": ([*axes, "samples"], limits),
        "has_slope": ([*axes, "samples"], has_slope),
    }
    return xr.Dataset(variables, coords | {"samples": list(counts)}, {"notes": notes})


def solutions(results: Results, setup: Setup, values: xr.DataArray, trust: bool) -> xr.Dataset:
    """For each setting of the interval `values`: θ* as `point`, and its standard `error`.

    Where θ* is not known, it is NaN, and the attribute `notes` gives the reason.
    """
    _check_form(setup)
    for name, result in named_results(results).items():
        _check_same(name, result, (setup[0], setup[1], {"any": Parameters()}), None, trust)
    coords, along = _coordinates(setup[:2], values), f"{values.name}_1"
    shape = (*map(len, coords.values()), values.sizes[along])
    points, errors, failures = np.full(shape, np.nan), np.zeros(shape), []
    for place, setting, (problem, stream) in _settings(setup[:2], coords):
        try:
            point, error = _solution(problem.under(stream), stream)
        except ValueError as cause:
            failures.append(f"at {setting_text(setting)}: {cause}" if coords else str(cause))
            continue
        if point.size != shape[-1]:
            raise ValueError(
                f"{values.name!r} has {shape[-1]} entries and θ* has {point.size}; give the values "
                "that these intervals should hold with --solution"
            )
        points[place], errors[place] = point, error
    if np.isnan(points).all():
        raise ValueError(f"{failures[0]}; if you know θ*, give it with --solution")
    dims, notes = [*coords, along], [f"Note: θ* is not known {failure}." for failure in failures]
    return xr.Dataset({"point": (dims, points), "error": (dims, errors)}, coords, {"notes": notes})


def _solution(problem: Problem, stream: Stream) -> tuple[np.ndarray, np.ndarray | float]:
    """θ* and its error. An exact prediction comes first, as it finds the θ* nearest the start."""
    known = getattr(problem, "solution", None)
    try:
        prediction = theory.predict(problem, stream)
    except ValueError:
        if known is None:
            raise
        return flat(known), 0.0
    if prediction.standard_errors is None:
        return flat(prediction.solution), 0.0
    if known is not None:
        return flat(known), 0.0
    return flat(prediction.solution), flat(prediction.standard_errors["solution"])


def _check_form(setup: Setup) -> None:
    if not isinstance(setup, tuple | list) or len(setup) != 3 or not isinstance(setup[2], Mapping):
        raise TypeError(
            f"predict must be the (problem, stream, measures) of the sweep; got {setup!r:.60}"
        )


def _coordinates(parts: Sequence[object], data: xr.Dataset | xr.DataArray) -> dict[str, np.ndarray]:
    """The values that `data` has of the axes in `parts`."""
    return {name: np.atleast_1d(data[name].values) for name in find_axes(parts)}


def _settings(
    parts: Sequence[object], coords: Mapping[str, np.ndarray]
) -> Iterator[tuple[tuple[int, ...], dict[str, object], Any]]:
    """Each setting's position, its values, and `parts` with those values in place of the axes."""
    labels = {k: xr.DataArray(list(axis.labels), name=k) for k, axis in find_axes(parts).items()}
    for place in itertools.product(*(range(len(values)) for values in coords.values())):
        setting = {name: coords[name][i].item() for name, i in zip(coords, place, strict=True)}
        yield place, setting, select(parts, {k: index_of(labels[k], setting[k]) for k in coords})


def _no_law(params: PyTree) -> PyTree:
    raise ValueError(
        "this stream has no exact law, and the error of a reference sample would hide the "
        "statistical limit; use a measure that needs no law, such as theory.Distance"
    )


def _check_same(
    name: str, result: xr.DataTree, setup: Setup, measure: str | None, trust: bool
) -> None:
    """Refuse a problem, a stream or a measure that is not the result's."""
    from depjax.sweeps import dry_run

    problem, stream, measures = setup
    methods = {"any": Gradient(sgd, learning_rate=0.1)}
    horizon = int(result.root.attrs.get("samples", 1))
    with in_precision(recorded(result, "identity", "precision") == "float64"):
        described = dry_run(problem, stream, methods, measures, seeds=1, samples=horizon)
    if cause := Pair(result, described, trust).why_other_setup(measure):
        raise ValueError(f"the prediction is not for {name}: {cause}")


def distances(data: xr.Dataset, setup: Setup, measure: str, at: xr.Dataset) -> np.ndarray | None:
    """How far each run of one cell ended from θ*, if a measure of the result shows it."""
    solution, ends = flat(at["prediction"].item().solution), data.isel(samples=-1)
    for name, one in setup[2].items():
        if name in data and not find_axes(one) and type(rule := as_rule(one)) is OutputRule:
            values = ends[name].transpose("seed", ...).values.reshape(data.sizes["seed"], -1)
            if isinstance(rule.core, Parameters) and values.shape[1] == solution.size:
                return np.linalg.norm(values - solution, axis=1)
            is_to_solution = name == measure and at["at_solution"] < 1e-2 * at["limit"].min()
            if isinstance(rule.core, theory.Distance) and is_to_solution:
                return np.sqrt(values[:, 0]) if rule.core.squared else values[:, 0]
    return None


def near_radius(at: xr.Dataset) -> float:
    """Half the way from the start to θ*, or five times the error at the limit if that is more."""
    prediction = at["prediction"].item()
    way = np.linalg.norm(flat(prediction.start) - flat(prediction.solution))
    return float(max(way / 2, 5 * np.sqrt(np.trace(prediction.covariance) / at["samples"].max())))
