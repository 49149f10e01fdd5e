"""The codes of (23): argmin over h of d(x, θh) + l2·‖h‖² + l1·‖h‖₁, for each row x.

A first-order stage works on a whole batch with matrix products, and is enough for a training
step. An active-set Newton stage then finishes the rows that are not yet optimal.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.scipy.sparse.linalg
from jaxtyping import Array

from depjax.problems.divergences import KL, Huber, Squared
from depjax.prox.compiling import compiled_once

RELAXATION = 1.7
CHECK_EVERY = 3
MOST_CHECKS = 40
CHECKED_ROWS = 32
NEWTON_ROWS = 64

# One matrix at a time: a batched LAPACK call would compete with a sweep for its threads.
_invert = jax.custom_batching.sequential_vmap(lambda matrix: jnp.linalg.inv(matrix))


def transposed(matrix: Array) -> Array:
    """A copy of the transpose. XLA's fast CPU product does not take a transposed left factor."""
    return jax.lax.optimization_barrier(matrix.T)


class _Scaled(NamedTuple):
    """The problem in units where the diagonal of θᵀθ + l2·I is 1. Weights are then per atom."""

    atoms: Array
    gram: Array
    l1: Array
    l2: Array
    norms: Array


class Coder(eqx.Module):
    """A coding problem and its solver. Atoms are columns; samples and their codes are rows."""

    divergence: Squared | Huber | KL
    l1: float
    l2: float
    nonnegative: bool = eqx.field(static=True)

    def losses(self, atoms: Array, rows: Array, codes: Array) -> Array:
        """Each row's objective at the given codes."""
        penalty = self.l1 * jnp.abs(codes) + self.l2 * jnp.square(codes)
        return self.divergence.value(rows, codes @ atoms.T).sum(1) + penalty.sum(1)

    @compiled_once
    def approximate(self, atoms: Array, rows: Array, tolerance: float) -> Array:
        """Codes whose subgradient is at most `tolerance` times ∇d, in norm over the first rows."""
        with jax.default_matmul_precision("highest"):
            scaled = self._scale(atoms)
            return self._first_order(scaled, rows, tolerance) / scaled.norms[None]

    @compiled_once
    def solve(self, atoms: Array, rows: Array) -> tuple[Array, Array]:
        """Codes that are optimal to rounding error, and each row's optimality residual."""
        with jax.default_matmul_precision("highest"):
            scaled = self._scale(atoms)
            codes = self._first_order(scaled, rows, 1e-5)
            size = min(len(rows), NEWTON_ROWS)

            # A shorter last batch would compile Newton's method a second time.
            padded = [jnp.pad(x, ((0, -len(x) % size), (0, 0))) for x in (rows, codes)]
            codes, residuals = jax.lax.map(
                lambda pair: self._newton(scaled, *pair), padded, batch_size=size
            )
            return codes[: len(rows)] / scaled.norms[None], residuals[: len(rows)]

    def _scale(self, atoms: Array) -> _Scaled:
        gram = transposed(atoms) @ atoms
        squares = jnp.diag(gram) + self.l2
        squares = jnp.where(squares > 1e-30, squares, 1)
        norms = jnp.sqrt(squares)
        gram = gram / norms[None] / norms[:, None]
        return _Scaled(atoms / norms[None], gram, self.l1 / norms, self.l2 / squares, norms)

    def _shrink(self, x: Array, amount: Array) -> Array:
        return jnp.maximum(x - amount, 0) if self.nonnegative else x - jnp.clip(x, -amount, amount)

    def _least_subgradient(self, codes: Array, gradient: Array, l1: Array) -> Array:
        return jnp.where(codes == 0, -self._shrink(-gradient, l1), gradient + l1 * jnp.sign(codes))

    def _first_order(self, scaled: _Scaled, rows: Array, tolerance: float) -> Array:
        solver = self._multiplicative if isinstance(self.divergence, KL) else self._splitting
        start, iterate, read, slopes = solver(scaled, rows)

        def several(state: Array) -> Array:
            for _ in range(CHECK_EVERY):
                state = iterate(state)
            return state

        def proceed(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            state = several(carry[0])
            codes = read(state[:CHECKED_ROWS])
            gradient, size = slopes(codes)
            gradient += 2 * scaled.l2[None] * codes
            if isinstance(self.divergence, KL):  # these updates reach zero only in the limit
                codes = jnp.where(codes > 1e-2 * codes.max(1, keepdims=True), codes, 0)
            gap = self._least_subgradient(codes, gradient, scaled.l1[None])
            return state, jnp.sum(jnp.square(gap)) > tolerance**2 * size, carry[2] + 1

        carry = (several(start), jnp.array(True), jnp.int32(0))
        return read(jax.lax.while_loop(lambda c: c[1] & (c[2] < MOST_CHECKS), proceed, carry)[0])

    def _slopes(self, atoms: Array, rows: Array, codes: Array) -> tuple[Array, Array]:
        """The gradient of d in the codes, and the squared norm of its gradient in θh."""
        slope = self.divergence.slope(rows[: len(codes)], codes @ atoms.T)
        return slope @ atoms, jnp.sum(jnp.square(slope))

    def _splitting(
        self, scaled: _Scaled, rows: Array
    ) -> tuple[Array, Callable, Callable, Callable]:
        """Over-relaxed Douglas–Rachford splitting (ADMM), with one inverse for the batch.

        Nonnegative atoms share one dominant direction, which slows a gradient method and does
        not slow this one. The Huber loss is majorised by a square at each iterate.
        """
        atoms, gram, rank = scaled.atoms, scaled.gram, len(scaled.gram)
        identity = jnp.eye(rank, dtype=gram.dtype)
        # One less the typical correlation of two atoms is about the median eigenvalue.
        overlap = jnp.sum(jnp.square(gram * (1 - identity))) / max(rank * (rank - 1), 1)
        penalty = jnp.maximum(1 - jnp.sqrt(overlap), 0.02)
        inverse = _invert(gram + identity * (scaled.l2 + penalty)[None])
        amount = scaled.l1[None] / (2 * penalty)
        correlations = rows @ atoms
        if self.nonnegative:
            start = (correlations - scaled.l1[None] / 2) @ inverse + amount
        else:
            start = correlations @ inverse

        def read(state: Array) -> Array:
            return self._shrink(state, amount)

        if not isinstance(self.divergence, Squared):

            def majorised(state: Array) -> Array:
                codes = read(state)
                target = codes @ gram - self._slopes(atoms, rows, codes)[0] / 2
                return state + (target + penalty * (2 * codes - state)) @ inverse - codes

            return start, majorised, read, lambda codes: self._slopes(atoms, rows, codes)

        constant = correlations @ (RELAXATION * inverse)
        reflector = RELAXATION * (penalty * inverse - identity / 2)
        energy = jnp.sum(jnp.square(rows[:CHECKED_ROWS]))

        def iterate(state: Array) -> Array:
            return (1 - RELAXATION / 2) * state + constant + (2 * read(state) - state) @ reflector

        def slopes(codes: Array) -> tuple[Array, Array]:
            half = codes @ gram - correlations[:CHECKED_ROWS]
            error = energy + jnp.sum(codes * (half - correlations[:CHECKED_ROWS]))
            return 2 * half, 4 * jnp.maximum(error, 8 * jnp.finfo(energy.dtype).eps * energy)

        return start, iterate, read, slopes

    def _multiplicative(
        self, scaled: _Scaled, rows: Array
    ) -> tuple[Array, Callable, Callable, Callable]:
        """Multiplicative updates for the KL divergence; each minimises a majoriser exactly."""
        atoms, offset = scaled.atoms, cast(KL, self.divergence).offset
        mass = atoms.sum(0)
        price = (jnp.where(mass > 0, mass, 1) + scaled.l1)[None]

        def iterate(codes: Array) -> Array:
            share = codes * (((rows + offset) / (codes @ atoms.T + offset)) @ atoms)
            return 2 * share / (price + jnp.sqrt(price**2 + 8 * scaled.l2[None] * share))

        start = rows.sum(1, keepdims=True) / price.sum() * jnp.ones_like(price)
        return start, iterate, lambda codes: codes, lambda codes: self._slopes(atoms, rows, codes)

    def _newton(self, scaled: _Scaled, row: Array, code: Array) -> tuple[Array, Array]:
        """Damped Newton steps on the support, which grows by one atom when it is nearly solved."""
        atoms, _, l1, l2, _ = scaled
        rank, limits = len(code), jnp.finfo(code.dtype)
        scale = jnp.linalg.norm(self.divergence.typical_slope(row)) + limits.tiny
        fractions = jnp.array([1, 0.5, 0.2, 0.05, 0.01, 1e-3, 1e-4], code.dtype)

        def subgradient(code: Array) -> Array:
            gradient = self.divergence.slope(row, atoms @ code) @ atoms + 2 * l2 * code
            return self._least_subgradient(code, gradient, l1)

        def unfinished(carry: tuple[Array, ...]) -> Array:
            _, gap, descended, steps = carry
            is_open = jnp.linalg.norm(gap / scale) > 32 * limits.eps
            return is_open & descended & (steps < 100 + 4 * rank)

        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            code, gap, _, steps = carry
            fitted, support = atoms @ code, code != 0
            violation = jnp.where(support, 0, jnp.abs(gap))
            settled = jnp.linalg.norm(support * gap) <= 0.3 * violation.max()
            free = support | (settled & (jnp.arange(rank) == violation.argmax()))
            sign = jnp.where(support, jnp.sign(code), -jnp.sign(gap))

            hessian = atoms.T @ (self.divergence.curvature(row, fitted)[:, None] * atoms)
            reach = jnp.linalg.norm(row) + jnp.linalg.norm(code) + limits.tiny
            diagonal = jnp.diag(hessian)
            ridge = 2 * l2 + 0.01 * jnp.linalg.norm(gap) / reach + limits.eps * diagonal
            direction, _ = jax.scipy.sparse.linalg.cg(
                lambda v: free * (hessian @ (free * v) + ridge * v),
                -(free * gap / scale),
                tol=1e-4,
                maxiter=2 * rank + 5,
                M=lambda v: v / (diagonal + ridge),
            )
            direction *= scale

            to_zero = jnp.where(code * direction < 0, -code / direction, jnp.inf)

            def attempt(fraction: Array) -> tuple[Array, Array]:
                new = code + fraction * direction
                new = jnp.where((fraction < to_zero) & (new * sign > 0), new, 0)
                move = new - code
                penalty = move * (l1 * sign + l2 * (new + code))
                change = self.divergence.change(row, fitted, atoms @ move).sum() + penalty.sum()
                return new, jnp.where(jnp.isnan(change), jnp.inf, change)

            kinks = [to_zero.min()]
            if isinstance(self.divergence, Huber):
                kinks.append(self.divergence.to_curvature(row, fitted, atoms @ direction))
            tried = jnp.append(fractions, jnp.minimum(jnp.stack(kinks), 1))
            candidates, changes = jax.vmap(attempt)(tried)
            descended = changes.min() < 0
            code = jnp.where(descended, candidates[changes.argmin()], code)
            return code, subgradient(code), descended, steps + 1

        # Entries at rounding level would each block one step without lowering the objective.
        code = jnp.where(jnp.abs(code) > 1e-4 * limits.eps**0.25 * jnp.abs(code).max(), code, 0)
        carry: tuple[Array, ...] = (code, subgradient(code), jnp.array(True), jnp.int32(0))
        code, gap, _, _ = jax.lax.while_loop(unfinished, step, carry)
        return code, jnp.linalg.norm(gap / scale)
