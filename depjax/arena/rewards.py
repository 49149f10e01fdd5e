"""Instances whose measure is a reward. The arena minimizes, so it runs on the reward's negative."""

import contextlib
import dataclasses
import warnings

from jaxtyping import PyTree

from depjax.analysis.directions import trend_of
from depjax.analysis.results import by_method
from depjax.arena.entrants import BASELINES
from depjax.arena.instances import Instance
from depjax.arena.search import FIRST
from depjax.base.checks import DepjaxWarning
from depjax.base.conversions import in_precision
from depjax.base.measures import Direction, Maximize, OutputRule, Reading, Run, as_rule
from depjax.sweeps import sweep


def is_reward(instance: Instance) -> bool:
    """Whether the instance's measure declares that more is better."""
    return as_rule(instance.measure).direction == "maximize"


def as_error(instance: Instance) -> Instance:
    """The instance with a measure of which less is better."""
    if not is_reward(instance):
        return instance
    measure = _negated(as_rule(instance.measure))
    return dataclasses.replace(instance, measure=measure, has_limit=False)


def rises_undeclared(instance: Instance) -> bool:
    """Whether the measure declares no direction, and projected SGD drives it upwards."""
    if as_rule(instance.measure).direction is not None:
        return False
    methods = {"probe": BASELINES["PSGD"].over([10**x for x in FIRST], {})}
    arguments = instance.problem, instance.stream, methods, {"error": instance.measure}
    # An instance on which this method cannot run is reported by the method's own contest.
    with (
        contextlib.suppress(ValueError, TypeError),
        in_precision(instance.is_float64),
        warnings.catch_warnings(action="ignore", category=DepjaxWarning),
    ):
        result = sweep(*arguments, seeds=8, samples=instance.samples, progress=False)
        return trend_of(by_method(result), "error") > 0
    return False


class _Negated(OutputRule):
    """The negative of a measure."""

    @property
    def direction(self) -> Direction:
        return "minimize"

    def score(self, run: Run, point: PyTree) -> Reading:
        reading = super().score(run, point)
        return reading._replace(value=-reading.value)


def _negated(rule: OutputRule) -> OutputRule:
    """The sign changes innermost, so that a rule that picks the best point picks the same one."""
    if isinstance(rule, Maximize):
        return _Negated(rule.measure)
    inner = rule.measure
    return rule.around(_negated(inner) if isinstance(inner, OutputRule) else _Negated(inner))
