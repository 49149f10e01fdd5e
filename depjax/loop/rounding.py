"""A loop's step, rewritten so that its running sums keep what rounding takes from them.

In float32, 100 + 0.000001 is 100, so a run stalls once its steps are small. Here each running sum
has a remainder beside it, and stands for value + remainder. The first addition of a step adds the
remainder to the term, as in Kahan's summation:

    term += remainder;    new = value + term;    remainder = term − (new − value).

The operations after it, such as a projection, compute their values as they are written and pass
the remainder on. An exact zero or a point on a face therefore stays exact.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jaxtyping import Array

from depjax.base.tracing import bind
from depjax.loop import routes
from depjax.loop.routes import Place, Plan


class _Number(NamedTuple):
    """A value of the step. One that lies on a running sum's route has a remainder."""

    value: Array
    remainder: Array | None = None
    is_due: bool = False
    """Whether the remainder is still the last step's, so that the next sum takes it in."""
    unscaled: "tuple[_Number, Array] | None" = None
    """For a product, the number before the latest factors, and their product."""

    def rest(self) -> Array:
        return jnp.zeros_like(self.value) if self.remainder is None else self.remainder


def keeping_remainders(
    closed: ClosedJaxpr, pairs: Sequence[tuple[int, int]]
) -> tuple[ClosedJaxpr, list[int]]:
    """A step that loses no small additions, and the indices of the `pairs` that it looks after.

    Args:
        closed: The trace of one step.
        pairs: For each array that the loop carries, its position among the inputs and its position
            among the outputs.

    Returns:
        The new trace and a list of indices. For each index, in order, the trace has one more input
        and one more output: the array's remainder, which has its shape and dtype and starts at 0.

    Examples:
        >>> step = jax.make_jaxpr(lambda total, term: total + term)(*jnp.zeros(2, jnp.float32))
        >>> step, kept = keeping_remainders(step, [(0, 0)])
        >>> kept, len(step.in_avals), len(step.out_avals)
        ([0], 3, 2)
    """
    kept, plan = routes.find_routes(closed.jaxpr, pairs)
    if not kept:
        return closed, []
    olds, news = zip(*(pairs[index] for index in kept), strict=True)
    models = [closed.in_avals[old].update(weak_type=False) for old in olds]

    def step(values: list[Array], remainders: list[Array]) -> list[Array]:
        inputs = list(map(_Number, values))
        for old, remainder in zip(olds, remainders, strict=True):
            inputs[old] = _Number(values[old], remainder, is_due=True)
        outputs = _evaluate(closed, inputs, plan, ())
        left = [outputs[new].rest().astype(x.dtype) for new, x in zip(news, models, strict=True)]
        # Beside an infinite value the remainder is NaN, which must not reach the next step's value.
        return [x.value for x in outputs] + [_where(jnp.isfinite(x), x, 0) for x in left]

    with jax.numpy_rank_promotion("allow"):
        return jax.make_jaxpr(step)(list(closed.in_avals), models), kept


def _evaluate(
    closed: ClosedJaxpr, inputs: Sequence[_Number], plan: Plan, scope: Place
) -> list[_Number]:
    jaxpr, makers = closed.jaxpr, routes.makers_of(closed.jaxpr)
    numbers = dict(zip(jaxpr.constvars, map(_Number, closed.consts), strict=True))
    numbers.update(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Var | Literal) -> _Number:
        return _Number(variable.val) if isinstance(variable, Literal) else numbers[variable]

    for position, equation in enumerate(jaxpr.eqns):
        place, operands = (*scope, position), list(map(read, equation.invars))
        name, side = equation.primitive.name, plan.get(place)
        if side is None:
            results = list(map(_Number, _plain(equation, operands)))
        elif name == "cond":
            results = _branch(equation, operands, plan, place)
        elif name in routes.CALLS:
            results = _evaluate(routes.bodies(equation)[0], operands, plan, (*place, 0))
        elif side == -1:
            [value], target = (
                _plain(equation, operands),
                numbers[routes.replacement(equation, makers)],
            )
            results = [_Number(value, target.rest() + (target.value - value))]
        elif name in routes.SUMS:
            results = [_sum(equation, operands, side)]
        elif name in routes.SCALINGS:
            written = routes.near_one(equation.invars[1 - side], makers)
            excess = None if written is None else _excess(written[0], read(written[1]).value)
            results = [_product(equation, operands, side, excess)]
        else:
            results = _passed_on(equation, operands)
        numbers.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _plain(equation: JaxprEqn, operands: Sequence[_Number]) -> list[Array]:
    return bind(equation, equation.params, [x.value for x in operands])


def _branch(equation: JaxprEqn, operands: list[_Number], plan: Plan, place: Place) -> list[_Number]:
    """A `cond` whose branches also give the remainders."""
    was_due: list[list[bool]] = []

    def run(index: int, body: ClosedJaxpr) -> list[tuple[Array, Array | None]]:
        results = _evaluate(body, operands[1:], plan, (*place, index))
        was_due.append([x.is_due or x.remainder is None for x in results])
        is_float = [jnp.issubdtype(aval.dtype, jnp.floating) for aval in body.out_avals]
        return [(x.value, x.rest() if f else None) for x, f in zip(results, is_float, strict=True)]

    branches = [functools.partial(run, *item) for item in enumerate(routes.bodies(equation))]
    results = lax.switch(operands[0].value, branches)
    is_due = map(all, zip(*was_due, strict=True))
    return [_Number(*pair, due) for pair, due in zip(results, is_due, strict=True)]


def _sum(equation: JaxprEqn, operands: list[_Number], side: int) -> _Number:
    """An addition or a subtraction whose operand `side` is the running sum."""
    total, term = operands[side], jnp.asarray(operands[1 - side].value)
    if equation.primitive.name == "sub" and side == 0:
        term = -term
    elif equation.primitive.name == "sub":
        total = _Number(-total.value, -total.rest(), total.is_due)
    if total.is_due:
        return _add_small(total.value, term + total.rest())
    # This term can be the larger of the two, as a simplex's shift is: Knuth's TwoSum.
    [value] = _plain(equation, operands)
    taken = value - total.value
    return _Number(value, total.rest() + ((total.value - (value - taken)) + (term - taken)))


def _add_small(value: Array, term: Array) -> _Number:
    """The sum and its error, which is exact where the term is the smaller of the two."""
    new = value + term
    return _Number(new, term - (new - value))


def _excess(name: str, x: Array) -> Array:
    """By how much 1 + x, 1 − x or exp(x) exceeds 1."""
    return jnp.expm1(x) if name == "exp" else -jnp.asarray(x) if name == "sub" else jnp.asarray(x)


def _product(
    equation: JaxprEqn, operands: list[_Number], side: int, excess: Array | None
) -> _Number:
    """A product or a quotient. With a factor near 1, it is the addition of a small term.

    Factors in a row count as one, since a ball's projection divides by a length and then multiplies
    by a radius. `excess` is the factor less 1, where that is known more exactly than the factor.
    """
    [plain], number, given = _plain(equation, operands), operands[side], operands[1 - side].value
    is_quotient = equation.primitive.name == "div"
    factor = 1 / jnp.asarray(given) if is_quotient else jnp.asarray(given)
    if excess is not None:
        excess, unscaled = (-excess * factor if is_quotient else excess).astype(plain.dtype), None
    else:
        if number.unscaled is not None:
            number, factor = number.unscaled[0], number.unscaled[1] * factor
        excess, unscaled = factor - 1, (number, factor)

    rest = number.rest() * factor
    if number.is_due:
        added = _add_small(number.value, number.value * excess + rest)
    else:
        added = _add_small(number.value, number.value * excess)
        added = _Number(added.value, added.rest() + rest)
    is_near = (jnp.abs(excess) < 0.25) & jnp.isfinite(added.value)
    value, rest = _where(is_near, added.value, plain), _where(is_near, added.rest(), rest)
    return _Number(value, rest, number.is_due, unscaled)


def _passed_on(equation: JaxprEqn, operands: list[_Number]) -> list[_Number]:
    """An operation that moves, picks or converts numbers, applied to their remainders too."""
    name, values, first = equation.primitive.name, _plain(equation, operands), operands[0]
    is_due = all(x.is_due for x in operands if x.remainder is not None)
    if name in ("max", "min"):
        rests = [_extreme(name, *operands).rest()]
    elif name == "clamp":
        rests = [_extreme("min", _extreme("max", operands[1], first), operands[2]).rest()]
    elif name == "abs":
        rests = [_where(first.value < 0, -first.rest(), first.rest())]
    elif name == "convert_element_type":
        narrow = jnp.finfo(values[0].dtype)
        lost = first.rest()
        if narrow.bits < jnp.finfo(first.value.dtype).bits:
            lost += first.value - lax.reduce_precision(first.value, narrow.nexp, narrow.nmant)
        rests = [lost.astype(values[0].dtype)]
    elif name == "select_n":
        rests = [lax.select_n(first.value, *(x.rest() for x in operands[1:]))]
    else:
        rests = bind(equation, equation.params, [x.rest() for x in operands])
    return [_Number(value, rest, is_due) for value, rest in zip(values, rests, strict=True)]


def _extreme(name: str, a: _Number, b: _Number) -> _Number:
    """The larger or the smaller of two numbers. Between equal values the remainders decide."""
    pick = jnp.maximum if name == "max" else jnp.minimum
    value = pick(a.value, b.value)
    return _Number(value, pick((a.value - value) + a.rest(), (b.value - value) + b.rest()))


def _where(condition: Array, new: Array, old: Array | float) -> Array:
    """`jnp.where`, without a nested call."""
    other = jnp.broadcast_to(jnp.asarray(old, new.dtype), new.shape)
    return lax.select(jnp.broadcast_to(condition, new.shape), new, other)
