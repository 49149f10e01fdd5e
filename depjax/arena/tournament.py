"""Running every method on every instance. Finished contests come from the cache."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import NoReturn

import jax
import numpy as np

from depjax import sweep, theory
from depjax.analysis import by_method
from depjax.analysis.directions import trend_of
from depjax.arena.cache import Cache
from depjax.arena.contest import Contest, Outcome, run_contests
from depjax.arena.entrants import BASELINES, STEP, Entrant
from depjax.arena.instances import Instance
from depjax.arena.standings import Standings
from depjax.base import DepjaxWarning
from depjax.base.axis import find_axes
from depjax.base.checks import warn
from depjax.base.checksums import digest
from depjax.base.conversions import in_precision
from depjax.base.measures import as_rule
from depjax.theory.limit import read_at_limit
from depjax.theory.prediction import source_of

LEAST_TRIALS = 3
"""Each combination of a method's listed values needs at least this many step constants."""
MOST_PARAMETERS = 500
"""Beyond this many, the statistical limit would take longer than the contests."""


def compete(
    instances: Mapping[str, Instance],
    entrants: Mapping[str, Entrant],
    new: str | None,
    cap: int,
    tell: Callable[[str], None],
) -> Standings:
    """Run all contests.

    Args:
        instances: The instances, by name.
        entrants: The methods, by label.
        new: The label of the user's method, if there is one. That method is checked first.
        cap: The number of trials that each method gets on each instance.
        tell: Shows a line of progress.
    """
    for label, entrant in entrants.items():
        listed = [axis for name, axis in find_axes(entrant.method).items() if name != STEP.name]
        if (least := LEAST_TRIALS * math.prod(map(len, listed))) > cap:
            raise ValueError(
                f"{label} needs at least {least} trials, {LEAST_TRIALS} for each combination of "
                f"the values that it tries, and gets {cap}; raise --trials"
            )
    for name, instance in instances.items():
        if _rises_undeclared(instance):
            raise ValueError(
                f"the runs drive the measure of {name} upwards, and it does not say that more is "
                "better; wrap it in Maximize. If less is better after all, write it as a Measure "
                'whose direction is "minimize"'
            )
    rewards = [name for name, instance in instances.items() if instance.is_reward]
    checked = {} if new is None else _checked(new, entrants[new], instances, cap)
    cache, outcomes, limits = Cache(), {}, {}
    for number, (name, instance) in enumerate(instances.items(), 1):
        entries = {
            label: checked[name] if label == new else _enter(instance, entrant, cap)
            for label, entrant in entrants.items()
        }
        contests = {label: x for label, x in entries.items() if isinstance(x, Contest)}
        saved = {label: cache.read(contest.key) for label, contest in contests.items()}
        missing = {label: contests[label] for label, value in saved.items() if value is None}
        for label, outcome in _run(name, instance, missing, cap).items():
            saved[label] = dataclasses.asdict(outcome)
            cache.write(missing[label].key, saved[label])
        for label, entry in entries.items():
            if isinstance(entry, Exception):
                outcomes[label, name] = Outcome.refused(entry)
            else:
                outcomes[label, name] = Outcome(**saved[label])
        key = Contest(instance, BASELINES["PSGD"], 1).key
        limit = functools.partial(_limit, instance)
        limits[name], _ = cache.get(key and digest("limit", key), limit)
        work = f"reused {len(contests) - len(missing)}, computed {len(missing)}"
        tell(f"[{number}/{len(instances)}] {name}: {work}")
    return Standings(list(entrants), list(instances), outcomes, limits, new, cap, rewards)


def _rises_undeclared(instance: Instance) -> bool:
    """Whether the measure declares no direction, and projected SGD drives it upwards."""
    if instance.direction is not None:
        return False
    methods = {"probe": BASELINES["PSGD"].method}
    arguments = instance.problem, instance.stream, methods, {"error": instance.measure}
    # If this method cannot run on the instance, the method's own contest reports that.
    with (
        contextlib.suppress(ValueError, TypeError),
        in_precision(instance.is_float64),
        warnings.catch_warnings(action="ignore", category=DepjaxWarning),
    ):
        result = sweep(*arguments, seeds=8, samples=instance.samples, progress=False)
        return trend_of(by_method(result), "error") > 0
    return False


def _enter(instance: Instance, entrant: Entrant, cap: int) -> Contest | Exception:
    try:
        return Contest(instance, entrant, cap)
    except Exception as error:  # it is shown in the table
        return error


def _checked(
    label: str, entrant: Entrant, instances: Mapping[str, Instance], cap: int
) -> dict[str, Contest | Exception]:
    """The contests of the user's method. If the method fails on every instance, raise its error."""
    entries = {name: _enter(instance, entrant, cap) for name, instance in instances.items()}
    contests = [entry for entry in entries.values() if isinstance(entry, Contest)]
    errors = {name: entry for name, entry in entries.items() if isinstance(entry, Exception)}
    if not contests:
        raise next(iter(errors.values()))
    if not any(contest.starts_finite() for contest in contests):
        raise ValueError(
            f"{label} gives NaN or infinity in its first step, at every constant and on every "
            "instance; look for a division by a count or a norm that starts at 0"
        )
    for name, error in errors.items():
        warn(f"{label} cannot run on {name}: {Outcome.refused(error).refusal}")
    if not all(contest.is_traceable for contest in contests):
        warn(
            f"{label} needs its arguments as plain numbers, so it may be compiled for each trial; "
            "with jax.numpy in place of math, float and if, it is several times faster"
        )
    return entries


def _run(
    name: str, instance: Instance, contests: Mapping[str, Contest], cap: int
) -> dict[str, Outcome]:
    try:
        return run_contests(instance, contests, cap) if contests else {}
    except ValueError as error:  # such as errors that lie too near the measure's floor to be ranked
        raise ValueError(f"on {name}: {error}") from error


def _limit(instance: Instance) -> float | None:
    """The error at the statistical limit. It is None unless the error at the solution is 0."""
    if instance.is_reward:
        return None
    rule = as_rule(instance.measure)
    law = getattr(source_of(instance.stream), "law", _no_law)
    with in_precision(instance.is_float64), warnings.catch_warnings():
        warnings.simplefilter("error", DepjaxWarning)
        problem = instance.problem.under(instance.stream)
        start = jax.eval_shape(lambda: problem.initial(jax.random.key(0)))
        size = sum(x.size for x in jax.tree.leaves(start))
        if not instance.has_limit or rule.reads_state or size > MOST_PARAMETERS:
            return None
        try:
            prediction = theory.predict(problem, instance.stream)
            core = rule.prepare(problem, instance.stream).core
            floor, (limit,), _ = read_at_limit(prediction, problem, law, core, [instance.samples])
        except (ValueError, DepjaxWarning):
            return None
    return float(limit) if np.isfinite(limit) and abs(floor) < limit / 100 else None


def _no_law(params: object) -> NoReturn:
    raise ValueError("the error of a reference sample would hide the limit")
