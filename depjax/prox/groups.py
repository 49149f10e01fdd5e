"""The penalty that sets whole groups of entries to zero."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, ScalarLike
from depjax.base.axis import lift
from depjax.base.checks import is_abstract, real
from depjax.base.weighted import for_each_entry, is_one_number
from depjax.prox.compiling import compiled_once
from depjax.prox.reductions import norm
from depjax.prox.vectors import flatten, scalar, spread
from depjax.prox.weighted import flat_steps


class GroupLasso(Regularizer):
    """The penalty κ·Σ_g ‖x_g‖₂, whose prox scales each group by max(1 − step·κ/‖x_g‖, 0).

    Args:
        weight: κ, at least 0.
        groups: A whole number for each entry of the parameters, equal within a group. For a single
            array it broadcasts, so `np.arange(rows)[:, None]` makes each row a group. By default
            each leaf is a group.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import GroupLasso
        >>> GroupLasso(2.5, groups=[0, 0, 1]).prox(jnp.array([3.0, 4.0, 1.0]), step=1.0).tolist()
        [1.5, 2.0, 0.0]
    """

    weight: float
    groups: PyTree

    def __init__(self, weight: float | Axis, groups: PyTree | Axis | None = None) -> None:
        self.weight = real("weight", weight, at_least=0)
        self.groups = lift(_as_labels, groups)

    def _labels(self, x: Params) -> Array:
        leaves = jax.tree.leaves(x)
        if self.groups is None:
            sizes = [np.size(leaf) for leaf in leaves if np.size(leaf)]
            return jnp.asarray(np.repeat(np.arange(len(sizes)), sizes))
        blank = [jnp.zeros(jnp.shape(leaf), jnp.int32) for leaf in leaves]
        if np.shape(self.groups) == (sum(leaf.size for leaf in blank),):
            return jnp.asarray(self.groups)
        return spread("groups", self.groups, blank)[0].ravel()

    def _lengths(self, x: Params, vector: Array) -> tuple[Array, Array]:
        """‖vector_g‖ for each label, and for each entry. Each group is scaled before squaring."""
        labels, count = self._labels(x), vector.size
        largest = jax.ops.segment_max(jnp.abs(jax.lax.stop_gradient(vector)), labels, count)
        scale = jnp.where(largest > 0, largest, 1)
        squares = jax.ops.segment_sum(jnp.square(vector / scale[labels]), labels, count)
        lengths = jnp.where(squares == 0, 0, scale * jnp.sqrt(jnp.where(squares == 0, 1, squares)))
        return lengths, lengths[labels]

    def prox(self, x: Params, step: PyTree) -> Params:
        """Shorten each group by step·κ, stopping at 0."""
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        vector, restore = flatten(x)
        level = scalar("weight", self.weight, vector) * scalar("step", step, vector)
        _, lengths = self._lengths(x, vector)
        zero = lengths <= level
        return restore(jnp.where(zero, 0, vector * (1 - level / jnp.where(zero, 1, lengths))))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Scale each entry by s/(s + step·κ), where s is the length of its group in the result."""
        vector, restore = flatten(x)
        levels = scalar("weight", self.weight, vector) * flat_steps(steps, vector)
        return restore(_weighted_shrink(vector, levels, self._labels(x)))

    def value(self, x: Params) -> Array:
        """r(x)."""
        vector, _ = flatten(x)
        return scalar("weight", self.weight, vector) * jnp.sum(self._lengths(x, vector)[0])

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Equation (9): x/step on a group that vanishes, and else the gradient plus κ·direction."""
        (vector, restore), (slope, _) = flatten(x), flatten(gradient)
        moved = vector - step * slope
        _, lengths = self._lengths(x, moved)
        zero = lengths <= step * self.weight
        pull = self.weight * (moved / jnp.where(zero, 1, lengths))
        return restore(jnp.where(zero, vector / step, slope + pull))

    def distance(self, x: Params, gradient: Params) -> Array:
        """dist(−gradient, ∂r(x)), equation (27)."""
        (vector, _), (slope, restore) = flatten(x), flatten(gradient)
        _, lengths = self._lengths(x, vector)
        zero = lengths == 0
        smooth = slope + self.weight * (vector / jnp.where(zero, 1, lengths))
        return norm(jnp.where(zero, flatten(self.prox(restore(slope), 1.0))[0], smooth))

    def lipschitz(self, x: Params) -> ScalarLike:
        """L_r = κ√k, for the k groups of parameters shaped like x."""
        return self.weight * jnp.sqrt(jnp.max(self._labels(x)) + 1.0)


@compiled_once
def _weighted_shrink(vector: Array, levels: Array, labels: Array) -> Array:
    """Each group's s solves ‖x / (s + levels)‖ = 1, or is 0. Newton nears it from below."""
    levels = jnp.maximum(levels, jnp.finfo(vector.dtype).tiny ** 0.5)

    def newton(vector: Array, levels: Array, lengths: Array) -> Array:
        divisors = lengths[labels] + levels
        squares = jnp.square(vector / divisors)
        total = jax.ops.segment_sum(squares, labels, vector.size)
        slope = jax.ops.segment_sum(squares / divisors, labels, vector.size)
        total, slope = (jnp.where(total > 0.5, term, 0.5) for term in (total, slope))
        return jnp.maximum(lengths + (jnp.sqrt(total) - 1) * total / slope, 0)

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return carry[1], jnp.maximum(newton(*fixed, carry[1]), carry[1])

    def is_rising(carry: tuple[Array, Array]) -> Array:
        return jnp.any(carry[1] > carry[0] * (1 + 16 * jnp.finfo(vector.dtype).eps))

    fixed = jax.lax.stop_gradient((vector, levels))
    start = jnp.maximum(jax.ops.segment_max(jnp.abs(fixed[0]) - fixed[1], labels, vector.size), 0)
    _, lengths = jax.lax.while_loop(is_rising, advance, advance((start, start)))
    lengths = newton(vector, levels, lengths)[labels]  # this last step carries the derivative
    return vector * (1 - levels / (lengths + levels))


def _as_labels(groups: PyTree) -> PyTree:
    """The labels renumbered 0, 1, 2, ..., in the shape that they came in."""
    if groups is None or is_abstract(groups):
        return groups
    labels = np.asarray(real("groups", groups, array=True))
    if not labels.ndim or not labels.size or np.any(labels % 1):
        raise ValueError(f"groups must list a whole number for each entry; got {groups!r:.60}")
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape).astype(np.int32)
