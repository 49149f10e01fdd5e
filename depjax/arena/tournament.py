"""Every method on every instance, with the user's checked first and finished work reused."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import NoReturn

import jax
import numpy as np

from depjax import theory
from depjax.arena.cache import Cache, digest
from depjax.arena.contest import Contest, Outcome
from depjax.arena.entrants import BASELINES, Entrant
from depjax.arena.instances import Instance
from depjax.arena.rewards import as_error, is_reward, rises_undeclared
from depjax.arena.search import ROUND
from depjax.arena.standings import Standings
from depjax.base.checks import DepjaxWarning, warn
from depjax.base.conversions import in_precision
from depjax.base.measures import as_rule
from depjax.theory.limit import measure_at_limit
from depjax.theory.prediction import source_of

MOST_PARAMETERS = 500
"""Beyond this many, the statistical limit would take longer than the contests."""


def compete(
    instances: Mapping[str, Instance],
    entrants: Mapping[str, Entrant],
    new: str | None,
    cap: int,
    tell: Callable[[str], None],
) -> Standings:
    """Run all contests. `new` is the label of the user's method, and `tell` shows progress."""
    for label, entrant in entrants.items():
        if (least := ROUND * len(entrant.settings)) > cap:
            raise ValueError(
                f"{label} needs at least {least} trials, {ROUND} for each combination of the "
                f"values that it tries, and the cap is {cap}; raise --trials"
            )
    for name, instance in instances.items():
        if rises_undeclared(instance):
            raise ValueError(
                f"the runs drive the measure of {name} upwards, and it does not say that more is "
                "better; wrap it in Maximize. If less is better after all, write it as a Measure "
                'whose direction is "minimize"'
            )
    rewards = [name for name, instance in instances.items() if is_reward(instance)]
    instances = {name: as_error(instance) for name, instance in instances.items()}
    checked = {} if new is None else _checked(new, entrants[new], instances, cap)
    cache, outcomes, limits = Cache(), {}, {}
    for number, (name, instance) in enumerate(instances.items(), 1):
        found = []
        for label, entrant in entrants.items():
            entry = checked[name] if label == new else _enter(instance, entrant, cap)
            if isinstance(entry, Exception):
                outcomes[label, name] = Outcome.refused(entry)
                continue
            saved, was_found = cache.get(entry.key, functools.partial(_plain_outcome, entry))
            outcomes[label, name] = Outcome(**saved)
            found.append(was_found)
        key = Contest(instance, BASELINES["PSGD"], ROUND).key
        limit = functools.partial(_limit, instance)
        limits[name], _ = cache.get(key and digest("limit", key), limit)
        work = f"reused {found.count(True)}, computed {found.count(False)}"
        tell(f"[{number}/{len(instances)}] {name}: {work}")
    return Standings(list(entrants), list(instances), outcomes, limits, new, cap, rewards)


def _enter(instance: Instance, entrant: Entrant, cap: int) -> Contest | Exception:
    try:
        return Contest(instance, entrant, cap)
    except Exception as error:  # it is shown in the table
        return error


def _checked(
    label: str, entrant: Entrant, instances: Mapping[str, Instance], cap: int
) -> dict[str, Contest | Exception]:
    """The user's contests. A method that fails on every instance has a fault, which is raised."""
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


def _plain_outcome(contest: Contest) -> dict[str, object]:
    return dataclasses.asdict(contest.run())


def _limit(instance: Instance) -> float | None:
    """The error at the statistical limit, where theory gives one and the error is 0 at θ*."""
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
            floor, (limit,) = measure_at_limit(prediction, problem, law, core, [instance.samples])
        except (ValueError, DepjaxWarning):
            return None
    return float(limit) if np.isfinite(limit) and abs(floor) < limit / 100 else None


def _no_law(params: object) -> NoReturn:
    raise ValueError("the error of a reference sample would hide the limit")
