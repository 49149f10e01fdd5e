"""Names for the values that components pass to each other, for use in annotations.

An argument that may be swept is annotated in full, as in `radius: float | Axis`. The field that
stores the argument is annotated `float`, because a sweep replaces each axis by one value before
it calls the component.
"""

from collections.abc import Callable
from typing import TypeAlias

import jaxtyping
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

Params: TypeAlias = PyTree
"""The parameters θ, or a gradient: an array of floats, or any pytree of such arrays."""

Sample: TypeAlias = PyTree
"""One sample x from a stream: an array, or any pytree of arrays, such as `(features, label)`."""

State: TypeAlias = PyTree
"""What a stream, a method or a measure carries from step to step. Its shapes never change."""

Key: TypeAlias = PRNGKeyArray
"""A random key, as `jax.random.key` makes."""

Scalar: TypeAlias = jaxtyping.Scalar
"""A JAX array that holds one number, such as the value of a loss."""

ScalarLike: TypeAlias = Array | float
"""One number, which may be a Python number or a traced one, such as a step size."""

AnyArray: TypeAlias = Array | np.ndarray
"""An array of either JAX or NumPy. A field that holds a NumPy array is traced during a run."""

Law: TypeAlias = Callable[[Params], tuple[Sample, Array]]
"""A stream's stationary law π, as a function from the parameters to `(samples, weights)`.

The samples are stacked along their first axis, and the weights sum to 1.
"""
