"""The sample that stands for the law of a stream that has none.

The sample is drawn once for all methods and seeds. If its runs have not mixed they are lengthened,
and if that does not help the sweep stops.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from depjax.base import compiler
from depjax.base.tracing import work
from depjax.sweeps.compile import Call, call_of
from depjax.sweeps.layout import Layout
from depjax.sweeps.program import STRETCH, Box, Program
from depjax.sweeps.trace import Dims, Name

MIXED, WELL_MIXED = 0.25, 0.05
"""The share of the variance between the runs up to which a sample passes, and at which one that
had to be lengthened is long enough."""
STRETCHES = 1, 4, 16, 64, 256
CHEAP_WORK = 2e10
"""The arithmetic operations that a lengthened sample may take: a few seconds."""


class Finding(NamedTuple):
    """What a comparison of the reference runs, with each other and over time, has shown."""

    has_mixed: bool
    error: float
    """The error of the sample's mean, in standard deviations, in the worst coordinate."""
    between: float = 0.0
    """The share of the variance that lies between the runs."""
    varies: bool = True


def diagnose(kept: np.ndarray, means: np.ndarray) -> Finding:
    """Judge a sample, given as (rows, features), by the means along its (runs, times, features)."""
    runs, times, _ = means.shape
    if not (np.isfinite(kept).all() and np.isfinite(means).all()):
        return Finding(False, np.inf)
    spread = np.sqrt(np.maximum(kept.var(0), means.var((0, 1))))
    varies = spread > 1e-5 * np.abs(kept.mean(0))
    if not varies.any():  # every run stayed at one point, which is then the law
        return Finding(True, 0.0, varies=False)
    means = means[..., varies] / spread[varies]
    between = means.mean(1).var(0, ddof=1).max()
    moves = means[:, times // 2 :].mean(1) - means[:, : times // 2].mean(1)
    drift = np.abs(moves.mean(0))
    drift = drift[drift > np.maximum(5 * moves.std(0, ddof=1) / runs**0.5, 0.03)].max(initial=0)
    error = max(np.sqrt(max(between / runs, 1 / len(kept))), drift)
    return Finding(bool(not drift and between <= MIXED), float(error), float(between))


class References:
    """The reference samples of one sweep.

    Args:
        lengthens: False for a run that goes on from work whose samples were never lengthened.
    """

    def __init__(self, lengthens: bool) -> None:
        self.lengthens = lengthens
        self._drawn: dict[object, tuple[dict[Name, np.ndarray], Finding]] = {}
        self._calls: dict[Program, Call] = {}
        self._lock = threading.Lock()

    def of_cells(self, program: Program, box: Box) -> dict[Name, np.ndarray]:
        """The reference sample of some cells, in the shapes that their block takes."""
        names = program.names("reference")
        if not names or not program.measures_with_law:
            return {}
        drawn, sizes = self._draw_each(program, box), list(map(len, box))
        lengths = [n if d in _dims(program) else 1 for d, n in enumerate(sizes)]
        found = {}
        for name in names:
            slot = program.slots[name]
            stacked = np.stack([one[name] for one, _ in drawn]).reshape(*lengths, *slot.model.shape)
            own = tuple(map(slice, slot.grid_shape(sizes)))
            found[name] = stacked[own].reshape(slot.shape(sizes))
        return found

    def findings(self, program: Program) -> list[Finding]:
        """One finding for each sample that a program's measures rest on."""
        if not program.names("survey") or not program.measures_with_law:
            return []
        box = [range(program.experiment.seeds), *(range(len(x)) for x in program.axes.values())]
        return [finding for _, finding in self._draw_each(program, box)]

    def _draw_each(
        self, program: Program, box: Box
    ) -> list[tuple[dict[Name, np.ndarray], Finding]]:
        along = [x if d in _dims(program) else [0] for d, x in enumerate(box)]
        with self._lock, program.experiment.settings.applied():
            return [self._draw(program, cell) for cell in itertools.product(*along)]

    def _draw(
        self, program: Program, cell: Sequence[int]
    ) -> tuple[dict[Name, np.ndarray], Finding]:
        device, ones = jax.local_devices()[0], Layout((1,) * len(cell))
        on_cpu, settings = compiler.is_cpu(device), program.experiment.settings
        if program not in self._calls:
            self._calls[program] = call_of(program, "reference", on_cpu)
        values, call = program.inputs([[i] for i in cell], device), self._calls[program]
        if any(name.group == "params" for name in call.inputs):
            values |= call_of(program, "begin", on_cpu).compile(ones, device, settings)(values)
        given = [program.hasher.array(values[name]) for name in call.inputs if name != STRETCH]
        stretches = self._stretches(program)
        key = call.fingerprint, stretches, *given
        if key in self._drawn:
            return self._drawn[key]
        for stretch in stretches:
            made = call.compile(ones, device, settings)({**values, STRETCH: np.int32(stretch)})
            drawn = {name: np.asarray(x) for name, x in made.items()}
            survey = [drawn[name].astype(np.float64) for name in program.names("survey")]
            finding = diagnose(*survey) if survey else Finding(True, 0.0)
            limit = MIXED if stretch == 1 else WELL_MIXED
            if finding.has_mixed and finding.varies and finding.between <= limit:
                break
        self._drawn[key] = drawn, finding
        return drawn, finding

    def _stretches(self, program: Program) -> tuple[int, ...]:
        """A law that the measures draw anew at each point cannot be lengthened."""
        if not (self.lengthens and program.names("survey") and program.names("reference")):
            return (1,)
        cost = work(program.traces["reference"].closed.jaxpr) / 2  # the stretch is a second loop
        return tuple(n for n in STRETCHES if n == 1 or n * cost <= CHEAP_WORK)


def _dims(program: Program) -> Dims:
    """The dimensions of the grid along which the reference sample differs."""
    given = [name for name in program.traces["reference"].inputs if name.group == "arguments"]
    return Dims().union(*(program.slots[name].dims for name in given))


def summarise(findings: Sequence[Finding]) -> dict[str, str | float]:
    """A node's attributes: the worst verdict and the largest error."""
    if not findings:
        return {}
    return {
        "reference_check": "holds" if all(one.has_mixed for one in findings) else "fails",
        "reference_error": float(f"{max(one.error for one in findings):.3g}"),
    }


def not_mixed(findings: Sequence[Finding]) -> str:
    """Why the measures cannot rest on these samples, or nothing if they can."""
    errors = [one.error for one in findings if not one.has_mixed]
    if not errors:
        return ""
    if np.isinf(max(errors)):
        return "the stream's samples become infinite or NaN, so it has no law to measure against"
    return (
        "the stream has no law, and the reference sample that would stand for it has not mixed: "
        f"its runs differ from each other or drift, by {max(errors):.2g} standard deviations or "
        "more. Give the stream a law(params), or wrap it in dj.streams.Reference with a burn_in "
        "and a thin of several relaxation times"
    )
