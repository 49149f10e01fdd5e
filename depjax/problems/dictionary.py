"""Online dictionary learning, section 4 of the paper, and its two measures."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, Key, Law, Measure
from depjax.base.axis import lift
from depjax.base.checks import flag, integer, real, require, suggest
from depjax.base.measures import Minimized
from depjax.problems.coding import Coder, transposed
from depjax.problems.divergences import KL, Huber, Squared
from depjax.problems.means import full_precision
from depjax.problems.problem import Problem
from depjax.prox import Ball, NonNegativeBall, PerColumn

LARGE_RESIDUAL = 1e-3
"""A code whose optimality residual exceeds this does not count as optimal."""
STALLED_RESIDUAL = 1e-4
"""Above this, float32 has stopped far short of its rounding error."""


class DictionaryLearning(Problem):
    """Learn a dictionary of atoms whose combinations approximate the samples: equation (22).

    The parameters θ are a matrix of shape (features, rank). Its columns are the atoms, and each has
    a norm of at most 1. The loss of a sample x is the cost of its best code h:

        ℓ(θ, x) = min over h of d(x, θh) + l2·‖h‖² + l1·‖h‖₁.

    With d = ‖x − θh‖² this is equation (186), in which l1 is called λ and l2 is called κ₂. SPAMS,
    scikit-learn and ndlearn minimise half of this loss, so their λ = 1 corresponds to `l1=2` here.

    The gradient is ∇_θ d(x, θh*) at the optimal code h*, equation (23). By Danskin's theorem it is
    the gradient of ℓ wherever h* is unique, which is everywhere if l2 > 0. `loss` and `gradient`
    also accept a batch of samples, and then return the mean over the batch.

    Args:
        features: The length of a sample; k² for the patches of a motif chain.
        rank: The number of atoms.
        loss: "squared"; "huber", which is e² for an entry's error |e| ≤ `threshold` and linear
            beyond; or "kl", the generalised Kullback–Leibler divergence a·log(a/b) − a + b at
            a = x + `offset` and b = θh + `offset`, for nonnegative data.
        l1: The weight that makes codes sparse.
        l2: The weight that makes codes unique.
        nonnegative: Whether the atoms are nonnegative.
        nonnegative_codes: Whether the codes are nonnegative. By default they are if the atoms are.
        threshold: Where the Huber loss turns linear.
        offset: Keeps the KL divergence finite where θh is zero. The paper has no such offset.
        tolerance: By default every code is optimal to rounding error. With a number such as 0.03,
            `gradient` stops coding once the codes' subgradient is that fraction of ∇d. That is
            several times faster, but biases the gradient. Losses and measures use exact codes.
        init: The starting atoms, or a function of a key. By default they are random, of norm 1.
        smoothness: ρ, for the measures that need it. No useful bound is known in closed form.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.problems.DictionaryLearning(features=1, rank=1, l1=2.0)
        >>> round(float(problem.loss(np.ones((1, 1)), np.array([3.0]))), 4)  # (3 − 2)² + 2·2
        5.0
    """

    features: int = eqx.field(static=True)
    rank: int = eqx.field(static=True)
    nonnegative: bool = eqx.field(static=True)
    coder: Coder
    tolerance: float | None

    def __init__(
        self,
        features: int | Axis,
        rank: int | Axis,
        loss: str | Axis = "squared",
        l1: float | Axis = 0.0,
        l2: float | Axis = 0.0,
        nonnegative: bool | Axis = True,
        nonnegative_codes: bool | Axis | None = None,
        threshold: float | Axis = 1.0,
        offset: float | Axis = 1e-3,
        tolerance: float | Axis | None = None,
        init: npt.ArrayLike | Callable[[Key], Array] | Axis | None = None,
        smoothness: float | Axis | None = None,
    ) -> None:
        self.features, self.rank = integer("features", features), integer("rank", rank)
        self.nonnegative = flag("nonnegative", nonnegative)
        codes = nonnegative if nonnegative_codes is None else nonnegative_codes
        self.coder = Coder(
            lift(lambda name: _divergence(name, threshold, offset), loss),
            real("l1", l1, at_least=0),
            real("l2", l2, at_least=0),
            flag("nonnegative_codes", codes),
        )
        require(
            lambda name, atoms, codes: name != "kl" or (atoms and codes),
            "loss 'kl' needs nonnegative data, atoms and codes; use 'squared' or 'huber' instead",
            loss,
            nonnegative,
            codes,
        )
        self.tolerance = lift(
            lambda x: x if x is None else real("tolerance", x, above=0), tolerance
        )
        init = lift(lambda x: x if x is None or callable(x) else real("init", x, array=True), init)
        require(
            lambda x, p, r: x is None or callable(x) or np.shape(x) == (p, r),
            "init must have the shape (features, rank) = ({1}, {2})",
            init,
            self.features,
            self.rank,
        )
        atom_set = lift(lambda x: NonNegativeBall(1.0) if x else Ball(1.0), self.nonnegative)
        super().__init__(init=init, regularizer=lift(PerColumn, atom_set), smoothness=smoothness)

    def initial(self, key: Key) -> Array:
        if self.init is not None:
            return super().initial(key)
        draw = jax.random.uniform if self.nonnegative else jax.random.normal
        atoms = draw(key, (self.features, self.rank))
        return atoms / jnp.linalg.norm(atoms, axis=0, keepdims=True)

    def code(self, params: ArrayLike, rows: ArrayLike) -> tuple[Array, Array]:
        """Return the optimal code of each row, and each code's optimality residual.

        The residual is the distance from 0 to the subdifferential of the coding objective, for
        atoms scaled to norm 1, relative to the slope of d at h = 0 (to √features for "kl").
        A solved row gives about 1e-6 in float32 and 1e-14 in float64.
        """
        return self.coder.solve(*jax.lax.stop_gradient(self._matrices(params, rows)))

    def training_codes(self, params: ArrayLike, rows: ArrayLike) -> Array:
        """Return the codes that a method uses in a step, to the accuracy that `tolerance` asks."""
        if self.tolerance is None:
            return self.code(params, rows)[0]
        atoms, rows = jax.lax.stop_gradient(self._matrices(params, rows))
        return self.coder.approximate(atoms, rows, self.tolerance)

    def loss(self, params: ArrayLike, sample: ArrayLike) -> Array:
        atoms, rows = self._matrices(params, rows_of(sample))
        return self.coder.losses(atoms, rows, self.code(atoms, rows)[0]).mean()

    def gradient(self, params: ArrayLike, sample: ArrayLike) -> Array:
        rows = rows_of(sample)
        return self.gradient_at(params, rows, self.training_codes(params, rows))

    def gradient_at(self, params: ArrayLike, rows: ArrayLike, codes: Array) -> Array:
        """Return the mean over `rows` of ∇_θ d(x, θh), at the given codes."""
        atoms, rows = self._matrices(params, rows)
        return self._weighted_gradient(atoms, rows, codes, codes / len(rows))

    @full_precision()
    def mean_gradient(self, law: Law, params: ArrayLike) -> Array:
        samples, weights = law(params)
        atoms, rows = self._matrices(params, samples)
        codes = self.code(atoms, rows)[0]
        return self._weighted_gradient(atoms, rows, codes, weights[:, None] * codes)

    @full_precision()
    def stops_short(self, law: Law, params: ArrayLike) -> Array:
        """Whether the root mean square of the codes' residuals exceeds 10⁻³.

        Where neither signs nor a penalty bound the codes, a smaller residual can hide a large error
        in the loss, and the limit is 10⁻⁴.
        """
        (samples, weights), coder = law(params), self.coder
        is_bounded = (self.nonnegative and coder.nonnegative) | (coder.l1 + coder.l2 > 0)
        limit = jnp.where(is_bounded, LARGE_RESIDUAL, STALLED_RESIDUAL)
        return weights @ jnp.square(self.code(params, samples)[1]) > limit**2

    def batched(self) -> "DictionaryLearning":
        """Return this problem itself, since it already codes a whole batch at once."""
        return self

    def revive(self, params: Array, rows: Array, codes: Array, dead: Array) -> tuple[Array, Array]:
        """Replace the atoms marked `dead` by the rows that `codes` fit worst.

        An atom that no code uses has a zero gradient, so no step of (23) can bring it back.
        Returns the new atoms and a mask of those that were replaced. Each row replaces at most one
        atom, and a row of zeros replaces none.
        """
        atoms, rows = self._matrices(params, rows)
        errors = self.coder.divergence.value(rows, codes @ atoms.T).sum(1)
        turn = jnp.cumsum(dead) - 1
        worst = jnp.argsort(-errors)[jnp.clip(turn, 0, len(rows) - 1)]
        fresh = (jnp.maximum(rows[worst], 0) if self.nonnegative else rows[worst]).T
        norms = jnp.linalg.norm(fresh, axis=0)
        replaced = dead & (turn < len(rows)) & (norms > 0) & (errors[worst] > 0)
        return jnp.where(replaced[None], fresh / norms[None], atoms), replaced

    @full_precision()
    def _loss_under(self, law: Law, params: ArrayLike) -> Array:
        samples, weights = law(params)
        atoms, rows = self._matrices(params, samples)
        return weights @ self.coder.losses(atoms, rows, self.code(atoms, rows)[0])

    def _weighted_gradient(self, atoms: Array, rows: Array, codes: Array, weighted: Array) -> Array:
        if isinstance(self.coder.divergence, Squared) and len(rows) > self.rank:
            # One product over the features and the rows, where forming θh would need two.
            left = transposed(2 * weighted)
            return ((left @ codes) @ transposed(atoms) - left @ rows).T
        return self.coder.divergence.slope(rows, codes @ atoms.T).T @ weighted

    def _matrices(self, params: ArrayLike, rows: ArrayLike) -> tuple[Array, Array]:
        atoms = jnp.asarray(params, jnp.result_type(params, float))
        rows = jnp.asarray(rows, atoms.dtype)
        if rows.shape[-1:] != (self.features,) or rows.ndim > 2:
            raise ValueError(
                f"this problem has features={self.features}, but its samples have shape "
                f"{rows.shape}; a motif chain emits k² features"
            )
        return atoms, rows.reshape(-1, self.features)


def rows_of(sample: ArrayLike) -> Array:
    """A step's sample as a matrix. It may be one row, a batch, or a batch from each agent."""
    return jax.lax.collapse(jnp.atleast_2d(sample), 0, -1)


class NormalizedError(Minimized):
    """The relative reconstruction error ‖X − θH‖_F / ‖X‖_F of a dictionary, as in Figure 1.

    X holds the samples of the stream's law, weighted by their probabilities, and H holds their
    optimal codes. The problem must be a `DictionaryLearning`. The paper gives no formula for its
    normalised error, so this formula is our reading of it.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.problems.DictionaryLearning(features=2, rank=1)
        >>> measure, law = dj.problems.NormalizedError(), dj.IID([[4.0, 3.0]]).law
        >>> round(float(measure(problem, law, np.array([[1.0], [0.0]]))), 4)
        0.6
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "normalised reconstruction error"

    @full_precision()
    def __call__(self, problem: DictionaryLearning, law: Law, params: Array) -> Array:  # type: ignore[override]
        rows, weights = law(params)
        codes, _ = _code(self, problem, params, rows)
        rows = jnp.asarray(rows, codes.dtype)
        error = weights @ jnp.square(rows - codes @ params.T).sum(1)
        total = weights @ jnp.square(rows).sum(1)
        return jnp.sqrt(error / jnp.where(total > 0, total, 1))


class CodingResidual(Minimized):
    """A check on the other measures of a dictionary: how far the worst code is from optimal.

    The value is the largest residual that `DictionaryLearning.code` reports over the stream's law.
    A value above about 1e-3 means that the coding problem is too ill-conditioned for the precision.
    Raise `l2`, or use float64. Where the typical residual is that large, a sweep withholds the
    other measures.

    Examples:
        >>> import numpy as np, depjax as dj
        >>> problem = dj.problems.DictionaryLearning(features=2, rank=1)
        >>> measure, law = dj.problems.CodingResidual(), dj.IID([[4.0, 3.0]]).law
        >>> bool(measure(problem, law, np.array([[1.0], [0.0]])) < 1e-5)
        True
    """

    @property
    def description(self) -> str:
        """A label for plots and tables."""
        return "largest coding residual"

    @property
    def needs_solved_loss(self) -> bool:
        """False, since this measure is there to show codes that are not optimal."""
        return False

    def __call__(self, problem: DictionaryLearning, law: Law, params: Array) -> Array:  # type: ignore[override]
        return _code(self, problem, params, law(params)[0])[1].max()


def _code(measure: Measure, problem: Problem, params: Array, rows: Array) -> tuple[Array, Array]:
    if not isinstance(problem, DictionaryLearning):
        raise TypeError(
            f"{type(measure).__name__} needs a DictionaryLearning problem; got "
            f"{type(problem).__name__}"
        )
    return problem.code(params, rows)


def _divergence(
    name: object, threshold: float | Axis, offset: float | Axis
) -> Squared | Huber | KL:
    known: dict[str, Squared | Huber | KL] = {
        "squared": Squared(),
        "huber": Huber(real("threshold", threshold, above=0)),
        "kl": KL(real("offset", offset, above=0)),
    }
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"unknown loss {name!r}{suggest(str(name), known)}")
    return known[name]
