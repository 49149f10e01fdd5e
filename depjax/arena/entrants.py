"""A method as a function of its step constant: the baselines, and the user's."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence

import optax

from depjax import methods, optim
from depjax.base import Axis, Horizon, Method
from depjax.base.axis import replace
from depjax.base.checks import check_keywords
from depjax.methods.forwarding import Forwarding
from depjax.methods.plain import as_method
from depjax.optim.pairing import is_optimizer

Maker = Callable[..., Method | optax.GradientTransformation]
"""A function from a step constant, and perhaps other arguments, to a method."""

Setting = dict[str, object]
"""One value for each of the other arguments that are tried."""


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A function from a step constant to a method, and values to try for its other arguments."""

    function: Maker
    tried: Mapping[str, Sequence[object]] = dataclasses.field(default_factory=dict)
    is_traceable: bool = True
    """Whether the function takes traced numbers, so that one program serves all constants."""

    @property
    def settings(self) -> list[Setting]:
        """Every combination of the tried values."""
        values = itertools.product(*self.tried.values())
        return [dict(zip(self.tried, one, strict=True)) for one in values]

    def at(self, constant: float, setting: Setting) -> Method:
        """The method for one constant."""
        return _method_from(self.function, constant, setting)

    def over(self, constants: Sequence[float], setting: Setting) -> Method | Axis:
        """The method with the axis `c`."""
        if self.is_traceable:
            return _Traced(self.function, Axis("c", constants), setting, Horizon())
        return Axis("c", {c: self.at(c, setting) for c in constants})


def _method_from(function: Maker, constant: float | Axis, setting: Setting) -> Method:
    made = function(constant, **setting)
    if not (is_optimizer(made) or (hasattr(made, "step") and not isinstance(made, type))):
        raise TypeError(
            f"the function must return an optax transformation or a Method; got {made!r:.60}"
        )
    return as_method(made)


class _Traced(Forwarding):
    """Calls the function under trace, as `Gradient` does, so a closure may hold the constant."""

    function: Maker
    constant: float | Axis
    setting: Setting
    horizon: Horizon | float

    @property
    def inner(self) -> Method:
        method = _method_from(self.function, self.constant, self.setting)
        return replace(method, lambda x, _: self.horizon if isinstance(x, Horizon) else x)


def entrant_of(function: Maker, tried: Mapping[str, Sequence[object]]) -> Entrant:
    """The user's function, once its arguments are seen to fit."""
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
    return Entrant(function, tried)


def _psgd(c: float) -> optax.GradientTransformation:
    return optim.sgd(optim.InverseSqrt(c))


def _heavy_ball(c: float, beta: float) -> optax.GradientTransformation:
    return optim.heavy_ball(optim.InverseSqrt(c), beta)


def _averaged(c: float, fraction: float) -> Method:
    return methods.Averaged(optim.sgd(optim.InversePower(c, 0.6)), fraction=fraction)


def _data_drop(c: float, period: int) -> Method:
    return methods.Averaged(methods.DataDrop(optim.sgd(c), period), fraction=0.5)


def _mag(c: float) -> Method:
    return methods.MLMC(optim.adagrad_norm(c), Horizon())


def _srmm(c: float) -> Method:
    return methods.SRMM(1 / c)


def _mcsag(c: float, hitting_time: float) -> Method:
    return methods.MCSAG(c * hitting_time, hitting_time)


def _rmiso(c: float, curvature: float) -> Method:
    return methods.RMISO(curvature, 1 / c)


BASELINES = {
    "PSGD": Entrant(_psgd),
    "AdaGrad": Entrant(optim.adagrad_norm),
    "Heavy ball": Entrant(_heavy_ball, {"beta": [0.01, 0.1]}),
    "Averaged SGD": Entrant(_averaged, {"fraction": [0.5, 1.0]}),
    "Adam": Entrant(optax.adam),
    "Data drop": Entrant(_data_drop, {"period": [2, 16]}),
    "MAG": Entrant(_mag),
    "SRMM": Entrant(_srmm),
    "MC-SAG": Entrant(_mcsag, {"hitting_time": [1000.0, 30_000.0]}),
    "RMISO": Entrant(_rmiso, {"curvature": [0.01, 1.0]}),
}
