"""How a sweep learns that the kernel of a state-dependent chain is not stochastic."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import Params, State, Stream


class CheckedRow(NamedTuple):
    """The state of a chain whose samples cannot all be NaN."""

    row: Array
    """It is −1 for good once the kernel was not stochastic."""


def kernel_checks(stream: Stream) -> list[Callable[[Params], None]]:
    """The `check_kernel` of each chain inside a stream."""
    parts = jax.tree.leaves(stream, lambda part: hasattr(part, "check_kernel"))
    return [part.check_kernel for part in parts if hasattr(part, "check_kernel")]


def broken_kernels(state: State) -> list[Array]:
    """For each `CheckedRow` in the state of any stream, whether its chain has broken."""
    parts = jax.tree.leaves(state, lambda part: isinstance(part, CheckedRow))
    return [jnp.any(part.row < 0) for part in parts if isinstance(part, CheckedRow)]
