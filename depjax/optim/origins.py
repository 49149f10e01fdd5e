"""Which coordinate's gradient each entry of a traced array holds.

An origin is an array of coordinate numbers that broadcasts against the traced array, with −1 for
an entry that holds no gradient. Leading axes along which it is constant are left out, so a window
of past gradients has the origin of one gradient. None stands for entries that mix coordinates.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from depjax.optim.replaying import unchanged

Origin = np.ndarray | None

_RESHAPES = {"reshape", "squeeze", "expand_dims", "convert_element_type", "copy", "real", "conj"}
MOVES = _RESHAPES | {"broadcast_in_dim", "transpose", "rev", "slice", "split", "concatenate"}
MOVES |= {"pad", "tile", "stack", "unstack"}
"""The operations that only rearrange entries, in a way that no number decides."""

_EDITS = {"scatter", "scatter-add", "scatter-mul", "dynamic_update_slice"}
_ALONG_AXES = {"reduce_sum", "reduce_max", "reduce_min", "cumsum", "sort", "dot_general"}
_ALONG_AXES |= {"gather", "dynamic_slice", *_EDITS}


def of_leaves(shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """The origin of each leaf of a gradient."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return [
        _shortened(np.arange(end - math.prod(shape), end, dtype=np.int32).reshape(shape))
        for shape, end in zip(shapes, ends, strict=True)
    ]


def common(origins: Sequence[Origin]) -> Origin:
    """The origin that all of these share, if they do."""
    first: Any = origins[0]
    return first if all(one is first or np.array_equal(one, first) for one in origins) else None  # type: ignore[arg-type]


def moved(equation: JaxprEqn, origins: Sequence[Origin]) -> list[Origin]:
    """The origins of an operation's results. An operand that is not scaled is given as None."""
    name, count = equation.primitive.name, len(equation.outvars)
    if name in MOVES:
        return list(map(_shortened, _rearranged(equation, origins)))
    origin = common([one for one in origins if one is not None])
    if name in _EDITS and all(one is None for one in origins[1:]):
        return [origin]
    if name in _ALONG_AXES and origin is not None and _keeps_to_window(equation, origins, origin):
        return [origin] * count
    return [None] * count


def _rearranged(equation: JaxprEqn, origins: Sequence[Origin]) -> list[np.ndarray]:
    operands: list[Any] = [
        np.broadcast_to(np.int32(-1) if origin is None else origin, _shape(variable))
        for origin, variable in zip(origins, equation.invars, strict=True)
    ]
    if equation.primitive.name in _RESHAPES:
        order = equation.params.get("dimensions") if equation.primitive.name == "reshape" else None
        entries = operands[0] if order is None else operands[0].transpose(order)
        return [entries.reshape(_shape(equation.outvars[0]))]
    with jax.core.eval_context():
        return list(map(np.asarray, unchanged(equation, operands)))


def _keeps_to_window(equation: JaxprEqn, origins: Sequence[Origin], origin: np.ndarray) -> bool:
    """Whether the operation acts only along leading axes, such as that of past gradients."""
    name, params = equation.primitive.name, equation.params
    side = int(name == "dot_general" and origins[0] is None)
    operand, result = _shape(equation.invars[side]), _shape(equation.outvars[0])
    leading = len(operand) - origin.ndim
    if name == "dot_general":
        axes = params["dimension_numbers"][0][side]
    elif name == "gather":
        axes = params["dimension_numbers"].start_index_map
    elif name.startswith("scatter"):
        axes = params["dimension_numbers"].scatter_dims_to_operand_dims
    else:
        axes = params.get("axes", [params.get("axis", params.get("dimension", 0))])
    keeps_shape = result[max(len(result) - origin.ndim, 0) :] == origin.shape
    return keeps_shape and math.prod(operand[:leading]) > 1 and all(a < leading for a in axes)


def _shortened(origin: np.ndarray) -> np.ndarray:
    while origin.ndim and origin.size:
        row = origin.max(axis=0)
        if not np.all((origin == row) | (origin < 0)):
            break
        origin = np.asarray(row)
    return origin


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape
