"""The search, from its arguments to its result. `run_search` lists the steps."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from depjax.analysis.directions import trend, undeclared, with_direction
from depjax.analysis.results import (
    by_method,
    direction,
    entry_dims,
    is_optimistic,
    own_axes,
    pick_measure,
    with_methods,
)
from depjax.analysis.tuning import count_tuning_seeds, require_a_choice, tune
from depjax.base import Axis, DepjaxWarning, Method
from depjax.base.checks import flag, integer, real, suggest
from depjax.base.files import check_outputs
from depjax.base.measures import MeasureLike
from depjax.base.protocols import StreamLike
from depjax.base.store import Store
from depjax.methods.plain import MethodLike
from depjax.problems import Problem
from depjax.problems.problem import under_each
from depjax.searches.contender import Contender
from depjax.searches.family import Bounds, Family
from depjax.searches.journal import Journal, replay
from depjax.searches.output import Output
from depjax.sweeps import dry_run, sweep
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.saved.plan import Verdict
from depjax.sweeps.saved.record import Record
from depjax.sweeps.saved.signature import observe

if TYPE_CHECKING:
    from distributed import Client

TRIALS = 36


def search(
    problem: Problem | Axis,
    stream: StreamLike | Axis,
    methods: Mapping[str, MethodLike],
    measures: Mapping[str, MeasureLike],
    *,
    seeds: int,
    samples: int,
    criterion: str | None = None,
    trials: int = TRIALS,
    tuning_seeds: int | None = None,
    maximize: bool | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    checkpoints: Sequence[int] | None = None,
    seed: int = 0,
    timed: bool = False,
    progress: bool | None = None,
    out: str | Path | None = None,
    update: bool = False,
    trust: bool = False,
    force: bool = False,
    client: Client | None = None,
) -> xr.DataTree:
    """Find each method's best constants on the first seeds, and return the other seeds at them.

    The result is what `tune(sweep(...))` returns, but the axes inside the methods are only a first
    grid. The search runs trials in rounds. It moves the grid past any edge that holds the best
    value, and then refines the grid around that value. Each setting is tuned separately.

    An axis moves if you give it as a list of numbers. Whole numbers stay whole where the method
    needs that, a momentum stays below 1, and a value that a component refuses is a bound. An axis
    that you give as a dict, or that holds anything but numbers, keeps to its values.

    The arguments that are not listed here are those of `sweep`.

    Args:
        seeds: The number of seeds, those that tune and those that are reported together.
        criterion: The name of the measure that decides; by default the first scalar measure.
        trials: How many combinations of constants each method gets in each setting.
        tuning_seeds: How many of the seeds tune; by default half.
        maximize: Whether more is better, for a criterion that declares no direction.
        bounds: The least and the greatest value to try, by the name of an axis.
        out: A netCDF file for the result. The search then saves as it goes, and a later call
            resumes it, or adds methods, trials, seeds or samples.

    Returns:
        A tree with one node for each method, on the held-out seeds. Each tuned axis is a coordinate
        that holds the chosen value, and `on_edge` marks a choice that the trials did not enclose.
        The node's attribute `trials` lists all trials as JSON.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=5.0)
        >>> method = dj.Gradient(dj.sgd, learning_rate=dj.Axis("rate", [1e-5, 1e-4]))
        >>> error = dj.theory.Distance(0.0, squared=True)
        >>> found = dj.search(problem, dj.IID([-1.0, 1.0]), {"sgd": method}, {"error": error},
        ...                   seeds=32, samples=300)
        >>> 0.01 < float(found["sgd"]["rate"]) < 0.04
        True
    """
    arguments = Arguments(problem, stream, methods, measures, seeds, samples, checkpoints, seed)
    options = Options(criterion, trials, tuning_seeds, maximize, bounds)
    flags = {"update": update, "trust": trust, "force": force}
    return run_search(arguments, options, timed, progress, out, flags, client)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """What `sweep` and `dry_run` both take."""

    problem: Problem | Axis
    stream: StreamLike | Axis
    methods: Mapping[str, MethodLike]
    measures: Mapping[str, MeasureLike]
    seeds: int
    samples: int
    checkpoints: Sequence[int] | None
    seed: int


@dataclasses.dataclass(frozen=True)
class Options:
    """What a search takes beyond a sweep. These are also the keys of a config's `[search]`."""

    criterion: str | None = None
    trials: int = TRIALS
    tuning_seeds: int | None = None
    maximize: bool | None = None
    bounds: Mapping[str, Sequence[float]] | None = None


def run_search(
    arguments: Arguments,
    options: Options,
    timed: bool,
    progress: bool | None,
    out: str | Path | None,
    flags: Mapping[str, bool],
    client: Client | None,
    origin: Mapping[str, str] | None = None,
) -> xr.DataTree:
    """Run a search. `origin` holds the attributes that say where it came from."""
    flags = {name: flag(name, value) for name, value in flags.items()}
    if out is not None:
        check_outputs([Path(out)], own=[Path(out)])

    # 1. Check and trace everything at the first grid, so that a fault shows before any trial.
    with warnings.catch_warnings(action="ignore", category=DepjaxWarning):  # step 4 repeats them
        empty = dry_run(**vars(arguments))
    plan = _Plan(arguments, options, empty)
    attrs = empty.attrs | dict(origin or {})
    attrs["search"] = json.dumps(plan.decisive | {"timed": flag("timed", timed)})

    with contextlib.ExitStack() as stack:
        # 2. Refuse to overwrite another experiment.
        output = None
        if out is not None:
            stack.enter_context(Store.beside(Path(out)).locked())
            output = Output(Path(out), attrs, plan.departures, **flags)
            if (finished := output.finished()) is not None:
                return finished
        trusted: dict[str, str] = {}

        def run(name: str, **changes: Any) -> xr.DataTree:
            given = vars(plan.arguments) | changes
            call = functools.partial(sweep, **given, progress=progress, client=client)
            result = output.saving(name, call) if output else call()
            trusted.update(json.loads(result.attrs.get("trusted", "{}")))
            return result

        # 3. Run the trials, on the tuning seeds and with the criterion alone.
        journal = plan.run_trials(run)

        # 4. Run the chosen constants with all measures, and keep the held-out seeds.
        chosen = {label: one.chosen(timed) for label, one in plan.contenders.items()}
        final = run("chosen", methods={**arguments.methods, **chosen}, timed=timed)
        journal.add(final.attrs, {})
        result = plan.held_out(final)
        diverged = sum(int(node["diverged"].sum()) for node in result.children.values())
        result.attrs = attrs | {"device": final.attrs["device"], "diverged_runs": diverged}
        result.attrs |= journal.attrs()
        if trusted:
            result.attrs["trusted"] = json.dumps(trusted)
        if output:
            output.commit(result)
        return result


class _Plan:
    """The checked options of a search, and a `Contender` for each method that has axes to tune."""

    def __init__(self, arguments: Arguments, options: Options, empty: xr.DataTree) -> None:
        self._first = by_method(empty)
        node = next(iter(self._first.values()))
        self._criterion = pick_measure(node, options.criterion)
        if entry_dims(node[self._criterion]):
            raise ValueError(f"criterion must be a scalar measure; {self._criterion!r} is an array")
        self._maximize = None if options.maximize is None else flag("maximize", options.maximize)
        self._readings = with_direction(node[self._criterion], self._maximize)
        self._seeds = count_tuning_seeds(node.sizes["seed"], options.tuning_seeds)
        axes = {label: own_axes(data) for label, data in self._first.items() if own_axes(data)}
        self._record = Record.of_result(empty.attrs)
        trials = integer("trials", options.trials)
        bounds = _checked_bounds(options.bounds or {}, list(itertools.chain(*axes.values())))
        self._bounds = bounds
        self.decisive = {
            "criterion": self._criterion,
            "trials": trials,
            "tuning_seeds": None if options.tuning_seeds is None else self._seeds,
            "maximize": self._maximize,
            "bounds": bounds,
        }

        # A problem is solved under the stream's law once, and not again in each round.
        problem = under_each(arguments.problem, arguments.stream)
        self.arguments = dataclasses.replace(arguments, problem=problem)
        self._dim, taken = "trial", {x for data in self._first.values() for x in data.variables}
        while self._dim in taken:
            self._dim += "_"
        self.contenders = {}
        for label, names in axes.items():
            family = self._family(label, self._record.samples)
            for axis, values in enumerate(family.space.grids):
                if axis not in family.space.scales and len(values) > trials:
                    raise ValueError(
                        f"{names[axis]!r} of {label!r} lists {len(values)} values, and each needs "
                        f"a trial; raise trials from {trials}"
                    )
            self.contenders[label] = Contender(family, trials, self._dim)

    def _family(self, label: str, samples: int) -> Family:
        given, names = self.arguments, own_axes(self._first[label])
        shared = given.problem, given.stream, given.measures[self._criterion]
        return Family(given.methods[label], names, shared, samples, self._bounds)

    def departures(self, attrs: Mapping[Hashable, Any]) -> list[Verdict]:
        """How the present code departs from a saved search, of which this one is all or more.

        A method whose grid or settings have grown is left out, since its trials start anew.
        """
        old, trials = Record.of_result(attrs), json.loads(attrs["search"])["trials"]
        contenders = {
            label: Contender(self._family(label, old.samples), trials, self._dim)
            for label in self.contenders
            if label in old.methods and old.axes(label) == self._record.axes(label)
        }
        with warnings.catch_warnings(action="ignore", category=DepjaxWarning):
            return list(replay(attrs, contenders, self._traced))

    def _traced(self, old: Record, methods: Mapping[str, Method | Axis]) -> Record:
        given, identity = self.arguments, old.identity
        measures = {name: x for name, x in given.measures.items() if name in identity["measures"]}
        sizes = old.seeds, old.samples, identity["checkpoints"], given.seed
        timed = bool(identity.get("timed"))
        experiment = make_experiment(given.problem, given.stream, methods, measures, *sizes, timed)
        return observe(experiment)[1]

    def run_trials(self, run: Callable[..., xr.DataTree]) -> Journal:
        """Run rounds until each method has had its trials, and refuse if nothing can be chosen."""
        criterion, checkpoints = self._criterion, self._readings["samples"].values.tolist()
        # The curve matters only if it must show the direction, or the criterion picks from it.
        if direction(self._readings) and not is_optimistic(self._readings):
            checkpoints = checkpoints[-1:]
        fixed = {
            "measures": {criterion: self.arguments.measures[criterion]},
            "seeds": self._seeds,
            "checkpoints": [0, *checkpoints],
        }
        journal = Journal()
        for number in itertools.count(1):
            rounds = {label: one.next_round() for label, one in self.contenders.items()}
            methods = {label: method for label, method in rounds.items() if method is not None}
            if not methods:
                break
            with warnings.catch_warnings():  # trials are meant to go as far as steps that diverge
                warnings.simplefilter("ignore", DepjaxWarning)
                result = run(f"round-{number}", methods=methods, **fixed)
            outcomes = {
                label: self.contenders[label].record(with_direction(x[criterion], self._maximize))
                for label, x in by_method(result).items()
            }
            journal.add(result.attrs, outcomes)
        if trend((one.readings, [self._dim]) for one in self.contenders.values()) > 0:
            raise undeclared(criterion)
        require_a_choice(one.choice for one in self.contenders.values())
        return journal

    def held_out(self, final: xr.DataTree) -> xr.DataTree:
        """The sweep of the chosen constants, in the form that `tune` gives."""
        runs = {
            label: data.isel({self._dim: 0}, drop=True, missing_dims="ignore")
            for label, data in by_method(final).items()
        }
        tuned = tune(
            with_methods(final, runs), self._criterion, seeds=self._seeds, maximize=self._maximize
        )
        methods = by_method(tuned)
        for label, contender in self.contenders.items():
            methods[label] = contender.marked(label, methods[label], self._first[label])
        return with_methods(final, methods)


def _checked_bounds(bounds: Mapping[str, Sequence[float]], axes: Sequence[str]) -> Bounds:
    if not isinstance(bounds, Mapping):
        raise TypeError(f"bounds must map an axis's name to two numbers; got {bounds!r:.60}")
    checked = {}
    for name, ends in bounds.items():
        if name not in axes:
            raise ValueError(f"bounds names {name!r}, which no method tunes{suggest(name, axes)}")
        pair = real(f"the bounds of {name!r}", ends, infinite=True, array=True)
        if getattr(pair, "shape", ()) != (2,) or not pair[0] < pair[1]:
            raise ValueError(f"the bounds of {name!r} are [least, greatest]; got {ends!r:.60}")
        checked[name] = float(pair[0]), float(pair[1])
    return checked
