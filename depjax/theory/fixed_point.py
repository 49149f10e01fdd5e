"""Finding θ*, by following the mean flow from a start.

The unknown is y = θ − γ·ḡ(θ), with θ = prox_{γr}(y), so ḡ is only ever taken inside the set. The
equation is that the force F(y) = ḡ(θ) + (y − θ)/γ vanishes. Each coordinate has its own step γ
and its own tolerance, so that the outcome does not depend on the units of the parameters.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from depjax.theory import scaled
from depjax.theory.field import Field

PROBE = 1e-6
"""The step of a difference, as a share of a typical length."""
_MOST_STEPS = 400


class FixedPoint(NamedTuple):
    """A point, with the mean field's linearisation there. Each vector has an entry a coordinate."""

    x: np.ndarray
    pull: np.ndarray
    """A subgradient of r at x. At a fixed point, it is −ḡ without the rounding of ḡ."""
    mean: np.ndarray
    jacobian: np.ndarray
    step: np.ndarray
    """γ. The coordinates that the prox couples share one value."""
    size: np.ndarray
    """A typical length: that of θ, plus that of one step along a gradient."""
    reach: np.ndarray
    """Like `size`, but with one value for the coupled coordinates, which round together."""
    strength: np.ndarray
    """The size of the terms that cancel in the force."""

    @property
    def moved(self) -> np.ndarray:
        """y."""
        return self.x + self.step * self.pull


def find(field: Field, data: PyTree, start: np.ndarray) -> FixedPoint:
    """The fixed point that the mean flow reaches from `start`, or else the one Newton's finds."""
    with np.errstate(all="ignore"):
        found = _follow(field, data, start, True) or _follow(field, data, start, False)
    if found is None:
        raise ValueError(
            "no fixed point was found: the mean flow from the start does not settle. The problem "
            "may have no solution, or a mean gradient that jumps at a kink of the loss; if it "
            "has a smooth one, give a start near it"
        )
    return found


def _follow(field: Field, data: PyTree, start: np.ndarray, is_flow: bool) -> FixedPoint | None:
    """Implicit Euler steps, which lengthen into Newton's while the linear model holds."""
    x = start = field.prox(start[None], 1e-300)[0]
    pull, furthest = np.zeros_like(x), np.abs(x)
    first = point = _linearised(field, data, x, pull, furthest)
    if first is None:
        raise ValueError("the gradient or its derivative is NaN or infinite at the start")
    duration = (first.size / first.strength).min() if is_flow else np.inf
    least, stalls = np.inf, 0
    for _ in range(_MOST_STEPS):
        if point is None or furthest.max() > 1e100:
            return None
        y = point.moved
        x = field.prox(y[None], point.step)[0]
        if np.any(np.abs(x - point.x) > 1e-9 * point.reach):  # at the start, `pull` was a guess
            pull = (y - x) / point.step
            point = _linearised(field, data, x, pull, furthest)
            continue
        force = point.mean + (y - x) / point.step
        error = np.abs(force / point.strength).max()
        # Rounding ends the progress at about 10⁻¹⁶, or at 10⁻⁷ for a loss that uses float32.
        if error <= 4e-16 or (stalls >= 1 and error <= 1e-14) or (stalls >= 6 and error <= 1e-6):
            return point
        move, duration, was_cut = _step(field, data, point, y, force, duration)
        if move is None:
            return point if error <= 1e-6 else None
        stalls = 0 if error < least / 2 else stalls + was_cut
        least = error if error < least / 2 or not was_cut else least
        if np.abs(force / first.strength).max() < 1e-4:
            _check_not_receding(field, data, point, y, force, move, start)
        x = field.prox((y + move)[None], point.step)[0]
        pull, furthest = (y + move - x) / point.step, np.maximum(furthest, np.abs(x))
        point = _linearised(field, data, x, pull, furthest)
    return None


def _linearised(
    field: Field, data: PyTree, x: np.ndarray, pull: np.ndarray, furthest: np.ndarray
) -> FixedPoint | None:
    """The mean field at x, and the units of each coordinate there. None if it is not finite."""
    mean, jacobian, spread = field.linearised(data, x)
    if not np.isfinite(jacobian).all() or not np.isfinite(spread).all():
        return None
    # Where ḡ is flat, a step is as long as the way so far.
    stiffness = scaled.scales(jacobian) ** 2 + np.where(furthest > 0, np.abs(mean) / furthest, 0)
    stiffness = np.where(stiffness > 0, stiffness, stiffness.max() or 1.0)
    strength = spread + np.abs(pull) + np.abs(jacobian) @ np.abs(x) + 1e-3 * stiffness * furthest
    # A coordinate that is 0 and has no noise but rounding borrows its units from the others.
    borrowed = np.sqrt(stiffness) * ((strength / np.sqrt(stiffness)).max() or 1.0)
    is_zero = stiffness * np.abs(x) <= 16 * spread  # unlike one whose gradient fades far away
    strength = np.where(strength > np.where(is_zero, 1e-14 * borrowed, 0), strength, borrowed)
    size = np.abs(x) + strength / stiffness
    step, reach = 16.0 ** -np.round(np.log2(stiffness) / 4), size.copy()  # few steps, few proxes
    if (coupled := field.coupled).any():
        reach[coupled] = np.linalg.norm(size[coupled])
        step[coupled] = 1 / (stiffness[coupled] @ (size / reach)[coupled] ** 2)
        if pull[coupled].any():
            strength = strength + np.where(coupled, reach / step, 0)
    return FixedPoint(x, pull, mean, jacobian, step, size, reach, strength)


def _force(field: Field, data: PyTree, y: np.ndarray, step: np.ndarray) -> np.ndarray:
    x = field.prox(y[None], step)[0]
    return field.mean(data, x) + (y - x) / step


def _step(
    field: Field, data: PyTree, point: FixedPoint, y: np.ndarray, force: np.ndarray, duration: float
) -> tuple[np.ndarray | None, float, bool]:
    """The move of y, the duration for the next step, and whether this one had to be shortened.

    An infinite duration asks for Newton's step. The move is None if no step is short enough.
    """
    slope = sum(prox_slopes(field, y, point)) / 2
    system = point.jacobian @ slope + (np.eye(len(y)) - slope) / point.step[:, None]
    if not np.isfinite(system).all():
        return None, duration, True
    is_flow = duration < np.inf
    if is_flow and not scaled.is_positive(slope @ system, -1e-9):
        # A long implicit step would climb back to a point that the flow leaves.
        growth = -np.linalg.eigvals(system).real.min()
        duration = min(duration, 0.5 / growth) if growth > 0 else duration
    allowed = np.abs(force / point.strength).max() / 4
    unitless = system * point.size / point.strength[:, None]
    for share in 0.25 ** np.arange(30):
        damping = point.size / point.strength / (duration * share) + 1e-15
        move = -point.size * np.linalg.solve(unitless + np.diag(damping), force / point.strength)
        move *= 1 if is_flow else share
        found = _force(field, data, y + move, point.step)
        missed = np.abs((found - force - system @ move) / point.strength).max()
        if missed <= allowed:
            longer = np.clip(np.sqrt(allowed / missed), 2, 64) if missed else 64
            return move, min(duration * share * longer, 1e300) if is_flow else duration, share < 1
    return None, duration, True


def prox_slopes(field: Field, y: np.ndarray, point: FixedPoint) -> tuple[np.ndarray, np.ndarray]:
    """The Jacobian of the prox at y, from the right and from the left.

    It is taken by differences, because autodiff is silently wrong for a prox that bisects.
    """
    shifts = np.diag(PROBE * point.reach)
    points = np.vstack([y + shifts, y - shifts, y])
    values = field.prox(points, point.step)
    slopes = (values[:-1] - values[-1]) / (points[:-1] - y).sum(axis=1, keepdims=True)
    return slopes[: len(y)].T, slopes[len(y) :].T


def _check_not_receding(
    field: Field,
    data: PyTree,
    point: FixedPoint,
    y: np.ndarray,
    force: np.ndarray,
    move: np.ndarray,
    start: np.ndarray,
) -> None:
    """Refuse a force that fades along the line of `move`, however far, and never turns back.

    A small force proves nothing, because it also vanishes on the way to infinity. Beyond a true
    solution, the force pushes back.
    """
    push = -force @ move
    length = np.abs(move / point.size).max()
    if not push > 1e-13 * point.strength @ np.abs(move):
        return
    furthest = 100 * max(np.abs((point.x - start) / point.size).max() / length, 1)
    for multiple in np.geomspace(1, furthest, 12):
        far = _force(field, data, y + multiple * move, point.step)
        if not far @ move <= 1e-4 * push:
            return
    # The line is slightly askew, so far out there is a faint push back from the settled directions.
    # A push back that is as large as the gradients there is real, even if `push` dwarfs it.
    x = field.prox((y + furthest * move)[None], point.step)[0]
    is_faint = np.abs(far) <= 1e-4 * field.linearised(data, x)[2]
    if -far @ move <= 1e-4 * push and (far @ move <= 0 or is_faint[far * move > 0].all()):
        raise ValueError(
            "no solution exists: the mean flow runs off to infinity while its gradient fades, so "
            "there is no fixed point. This happens when a plane separates some of the labels, or "
            "when the best logits are infinite; add a penalty, such as SquaredL2(1e-3), or a bound"
        )
