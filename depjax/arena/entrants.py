"""The methods that enter the arena, each with a first grid: the baselines, and the user's."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence

import optax

from depjax import methods, optim
from depjax.base import Axis, Horizon, Method
from depjax.base.axis import cells, over_axes, replace
from depjax.base.checks import check_keywords
from depjax.methods.forwarding import Forwarding
from depjax.methods.plain import as_method
from depjax.optim.pairing import is_optimizer

Maker = Callable[..., Method | optax.GradientTransformation]
"""A function from a step constant, and perhaps other arguments, to a method."""

STEP = Axis("c", [1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0])
"""The first grid of every step constant."""
ARGUMENT = "argument "
"""Starts the name of an axis over a function's argument, which may itself be called `seed`."""


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A method with the axis `c` for its step constant, and perhaps other axes of listed values."""

    method: Method | Axis
    untraced: Method | Axis | None = None
    """The same method for a function that needs plain numbers. It compiles for each trial."""


def entrant_of(function: Maker, tried: Mapping[str, Sequence[object]]) -> Entrant:
    """The entrant for a function of the step constant. `tried` lists values of other arguments."""
    _check_arguments(function, tried)
    others = {name: _listed(ARGUMENT + name, values) for name, values in tried.items()}
    allowed = []
    for constant in STEP.labels:
        with contextlib.suppress(ValueError, AssertionError):  # a constant may be out of range
            for setting in cells(others):
                _method_from(function, constant, setting)
            allowed.append(constant)
    step = Axis(STEP.name, allowed or STEP.labels)  # if none is allowed, the next line says why
    untraced = over_axes(_method_from, function, step, others)
    return Entrant(_Traced(function, step, others, Horizon()), untraced)


def _check_arguments(function: Maker, tried: Mapping[str, Sequence[object]]) -> None:
    wanted = "a function whose first argument is the step constant"
    if not callable(function) or isinstance(function, Method):
        raise TypeError(f"the method must be {wanted}; got a {type(function).__name__}")
    signature = inspect.signature(function)
    first = next(iter(signature.parameters.values()), None)
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        raise TypeError(f"the method must be {wanted}; this one takes none by position")
    if first.name in tried:
        raise ValueError(f"{first.name!r} is the step constant, which the arena tunes by itself")
    try:
        signature.bind(1.0, **tried)
    except TypeError:
        check_keywords(function, [first.name, *tried])
        raise


def _listed(name: str, values: Sequence[object]) -> Axis:
    """An axis on which the search tries these values and no others."""
    return Axis(name, {value: value for value in values})


def _method_from(function: Maker, constant: float | Axis, others: Mapping[str, object]) -> Method:
    made = function(constant, **others)
    if not (is_optimizer(made) or (hasattr(made, "step") and not isinstance(made, type))):
        raise TypeError(
            f"the function must return an optax transformation or a Method; got {made!r:.60}"
        )
    return as_method(made)


class _Traced(Forwarding):
    """Calls the function under trace, as `Gradient` does, so one program serves all constants."""

    function: Maker
    constant: float | Axis
    others: Mapping[str, object]
    horizon: Horizon | float

    @property
    def inner(self) -> Method:
        method = _method_from(self.function, self.constant, self.others)
        return replace(method, lambda x, _: self.horizon if isinstance(x, Horizon) else x)


def _stepping(optimizer: Maker, rate: object = STEP, **others: Axis) -> methods.Gradient:
    return methods.Gradient(optimizer, learning_rate=rate, **others)


def _mcsag(c: float, hitting_time: float) -> Method:
    return methods.MCSAG(c * hitting_time, hitting_time)


_INVERSE_SQRT, _INVERSE = optim.InverseSqrt(STEP), STEP.map(lambda c: 1 / c)
_CAPS = Axis("cap", {"32": 32, "128": 128, "the horizon": Horizon()})

BASELINES = {
    "PSGD": Entrant(_stepping(optim.sgd, _INVERSE_SQRT)),
    "AdaGrad": Entrant(_stepping(optim.adagrad_norm)),
    "Heavy ball": Entrant(
        _stepping(optim.heavy_ball, _INVERSE_SQRT, beta=_listed("beta", [0.01, 0.1]))
    ),
    "Averaged SGD": Entrant(
        methods.Averaged(
            _stepping(optim.sgd, optim.InversePower(STEP, 0.6)),
            fraction=_listed("fraction", [0.5, 1.0]),
        )
    ),
    "Adam": Entrant(_stepping(optax.adam)),
    "Data drop": Entrant(
        methods.Averaged(
            methods.DataDrop(_stepping(optim.sgd), _listed("period", [2, 16])), fraction=0.5
        )
    ),
    "MAG": Entrant(methods.MLMC(_stepping(optim.adagrad_norm), _CAPS)),
    "SRMM": Entrant(methods.SRMM(_INVERSE)),
    "MC-SAG": Entrant(entrant_of(_mcsag, {"hitting_time": [1000.0, 30_000.0]}).method),
    "RMISO": Entrant(methods.RMISO(_listed("curvature", [0.01, 1.0]), _INVERSE)),
}
