"""A loop's step, rewritten so that its running sums keep what rounding takes from them.

In float32, 100 + 0.000001 is 100, so a run stalls once its steps are small. Here each running sum
has a remainder beside it, and stands for value + remainder. The first addition of a step adds the
remainder to the term, as in Kahan's summation:

    term += remainder;    new = value + term;    remainder = term − (new − value).

The operations after it, such as a projection, compute their values as they are written and pass
the remainder on. An exact zero or a point on a face therefore stays exact.

On a CPU such a step takes two to three times as long as a plain one, so `judging` tells whether a
plain step loses anything, and `watching.py` finds the step from which a run needs remainders.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, ArrayLike

from depjax.base.tracing import bind
from depjax.base.trees import is_stand_in, rounded
from depjax.loop import routes
from depjax.loop.routes import Place, Plan

IDLE, SOUND, COARSE, STALLED, LOSING = range(5)
"""The verdicts on one step of one array. It is IDLE if nothing is added. It is COARSE if the
largest error is more than ERROR_SHARE of the largest term, or of the largest move in the end. It is
STALLED if one of FEW_ENTRIES loses half of its term. It is LOSING if a part is lost that the
array's movement would not show, such as a penalty's shrinkage."""
ERROR_SHARE = 1 / 64
FEW_ENTRIES = 16
"""A larger array, such as a layer with a dead unit, often has an entry that hardly moves."""


class _Number(NamedTuple):
    """A value of the step. One that lies on a running sum's route has a remainder."""

    value: Array
    remainder: Array | None = None
    is_due: bool = False
    """Whether the remainder is still the last step's, so that the next sum takes it in."""
    verdict: ArrayLike = IDLE
    """The worst among the additions so far."""
    unscaled: "tuple[_Number, Array] | None" = None
    """For a product, the number before the latest factors, and their product."""
    is_derived: bool = False
    """For a value off the routes, whether it was computed from a sum that has its term already."""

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
        outputs = _follow(closed, plan, values, dict(zip(olds, remainders, strict=True)))
        left = [outputs[new].rest().astype(x.dtype) for new, x in zip(news, models, strict=True)]
        # Beside an infinite value the remainder is NaN, which must not reach the next step's value.
        return [x.value for x in outputs] + [_where(jnp.isfinite(x), x, 0) for x in left]

    return _pruned(jax.make_jaxpr(step)(list(closed.in_avals), models)), kept


def judging(closed: ClosedJaxpr, pairs: Sequence[tuple[int, int]]) -> tuple[ClosedJaxpr, list[int]]:
    """A trace that judges the plain step, and the same indices as `keeping_remainders` gives.

    It has the inputs of the step. For each index it gives a verdict, as an int32.
    """
    kept, plan = routes.find_routes(closed.jaxpr, pairs)

    def judge(values: list[Array]) -> list[Array]:
        zeros = {pairs[index][0]: jnp.zeros_like(values[pairs[index][0]]) for index in kept}
        outputs = _follow(closed, plan, values, zeros)
        return [_judge_move(values[old], outputs[new]) for old, new in (pairs[i] for i in kept)]

    return _pruned(jax.make_jaxpr(judge)(list(closed.in_avals))), kept


def _pruned(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Without the remainders or the verdicts, whichever no output needs."""
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    return ClosedJaxpr(jaxpr, closed.consts)


def _follow(
    closed: ClosedJaxpr, plan: Plan, values: Sequence[Array], remainders: dict[int, Array]
) -> list[_Number]:
    inputs = [_Number(x, remainders.get(i), i in remainders) for i, x in enumerate(values)]
    with jax.numpy_rank_promotion("allow"):
        return _evaluate(closed, inputs, plan, ())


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
            derived = any(x.is_derived or not (x.remainder is None or x.is_due) for x in operands)
            results = [_Number(x, is_derived=derived) for x in _plain(equation, operands)]
        elif side == routes.REPLACED and (replaced := routes.replacement(equation, makers)):
            results = [_replacing(equation, operands, read(replaced))]
        elif name == "cond":
            results = _branch(equation, operands, plan, place)
        elif name in routes.CALLS:
            results = _evaluate(routes.bodies(equation)[0], operands, plan, (*place, 0))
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


def _replacing(equation: JaxprEqn, operands: list[_Number], target: _Number) -> _Number:
    """A value that stands for `target`. A stand-in's error repeats, so any error is a loss."""
    [value], verdict = _plain(equation, operands), target.verdict
    if is_stand_in(equation):
        verdict = jnp.maximum(verdict, jnp.where(jnp.any(value != target.value), LOSING, IDLE))
    return _Number(value, target.rest() + (target.value - value), False, verdict)


def _branch(equation: JaxprEqn, operands: list[_Number], plan: Plan, place: Place) -> list[_Number]:
    """A `cond` whose branches also give the remainders."""
    bodies = routes.bodies(equation)

    def run(index: int) -> list[_Number]:
        return _evaluate(bodies[index], operands[1:], plan, (*place, index))

    # Every branch is judged, since the one that moves the array may be taken seldom.
    judged = list(zip(*map(run, range(len(bodies))), strict=True))
    on_route = [[x for x in found if x.remainder is not None] for found in judged]

    def branch(index: int) -> list[tuple[Array, Array | None]]:
        results = zip(run(index), on_route, strict=True)
        return [(x.value, x.rest() if is_followed else None) for x, is_followed in results]

    branches = [functools.partial(branch, index) for index in range(len(bodies))]
    return [
        _Number(value, rest, all(x.is_due for x in found), _worst_choice(found))
        for (value, rest), found in zip(
            lax.switch(operands[0].value, branches), on_route, strict=True
        )
    ]


def _sum(equation: JaxprEqn, operands: list[_Number], side: int) -> _Number:
    """An addition or a subtraction whose operand `side` is the running sum."""
    total, term = operands[side], jnp.asarray(operands[1 - side].value)
    if equation.primitive.name == "sub" and side == 0:
        term = -term
    elif equation.primitive.name == "sub":
        total = total._replace(value=-total.value, remainder=-total.rest())
    if total.is_due:
        value, rest = _add_small(total.value, term + total.rest())
        return _Number(value, rest, False, jnp.maximum(total.verdict, _judge(term, rest, COARSE)))

    # This term can be the larger of the two, as a simplex's shift is: Knuth's TwoSum.
    term = rounded(term)
    value = total.value + term
    taken = value - total.value
    error = (total.value - (value - taken)) + (term - taken)
    # A shift that restores a constraint may rightly be no larger than rounding.
    restores = operands[1 - side].is_derived and term.size < value.size
    verdict = total.verdict if restores else jnp.maximum(total.verdict, _judge(term, error, LOSING))
    return _Number(value, total.rest() + error, False, verdict)


def _add_small(value: Array, term: Array) -> tuple[Array, Array]:
    """The sum and its error, which is exact where the term is the smaller of the two."""
    new = value + term
    return new, term - (new - value)


def _judge(term: Array, error: Array, if_coarse: int) -> Array:
    """The verdict on one addition."""
    term, error = jnp.broadcast_arrays(jnp.abs(term), jnp.abs(error))
    largest = jnp.max(term, initial=0)
    verdict = jnp.where(largest > 0, SOUND, IDLE)
    verdict = jnp.where(jnp.max(error, initial=0) > ERROR_SHARE * largest, if_coarse, verdict)
    if term.size <= FEW_ENTRIES:
        verdict = jnp.maximum(verdict, jnp.where(jnp.any(2 * error > term), STALLED, IDLE))
    return verdict.astype(jnp.int32)


def _judge_move(old: Array, new: _Number) -> Array:
    """The verdict on a whole step, since a projection can take back nearly all of a sound sum."""
    move = jnp.max(jnp.abs((new.value - old) + new.rest()), initial=0)
    is_coarse = jnp.max(jnp.abs(new.rest()), initial=0) > ERROR_SHARE * move
    return jnp.maximum(new.verdict, jnp.where(is_coarse, COARSE, IDLE)).astype(jnp.int32)


def _worst_choice(numbers: Sequence[_Number]) -> ArrayLike:
    """The verdict on a choice. One between staying and moving is judged as if it moved."""
    on_route = [x for x in numbers if x.remainder is not None]
    moves = [(old, new) for old in on_route if old.is_due for new in on_route if not new.is_due]
    judged = [new._replace(verdict=_judge_move(old.value, new)) for old, new in moves]
    return _worst([*numbers, *judged])


def _worst(numbers: Sequence[_Number]) -> ArrayLike:
    verdicts = [x.verdict for x in numbers if isinstance(x.verdict, jax.Array)]
    return functools.reduce(jnp.maximum, verdicts) if verdicts else IDLE


def _excess(name: str, x: Array) -> Array:
    """By how much 1 + x, 1 − x, exp(x) or the constant x exceeds 1."""
    x = jnp.asarray(x)
    if name == "exp":
        return jnp.expm1(x)
    return {"add": x, "sub": -x, "constant": x - 1}[name]


def _product(
    equation: JaxprEqn, operands: list[_Number], side: int, excess: Array | None
) -> _Number:
    """A product or a quotient. With a factor near 1, it is the addition of a small term.

    Factors in a row count as one, since a ball's projection divides by a length and then multiplies
    by a radius. `excess` is the factor less 1, where the factor is written in that way.
    """
    [plain], number, given = _plain(equation, operands), operands[side], operands[1 - side].value
    is_quotient, is_shrinkage = equation.primitive.name == "div", excess is not None
    factor = 1 / jnp.asarray(given) if is_quotient else jnp.asarray(given)
    if excess is not None:
        excess, unscaled = (-excess * factor if is_quotient else excess).astype(plain.dtype), None
    else:
        if number.unscaled is not None:
            number, earlier = number.unscaled
            factor = earlier * factor
        excess, unscaled = rounded(factor) - 1, (number, factor)

    term, scaled = rounded(number.value * excess), number.rest() * factor
    value, error = _add_small(number.value, term + scaled if number.is_due else term)
    rest = error if number.is_due else error + scaled
    verdict = (
        jnp.maximum(number.verdict, _judge(term, error, LOSING)) if is_shrinkage else number.verdict
    )
    is_near = (jnp.abs(excess) < 0.25) & jnp.isfinite(value)
    value, rest = _where(is_near, value, plain), _where(is_near, rest, scaled)
    return _Number(value, rest, number.is_due, verdict, unscaled)


def _passed_on(equation: JaxprEqn, operands: list[_Number]) -> list[_Number]:
    """An operation that moves, picks or converts numbers, applied to their remainders too."""
    name, values, first = equation.primitive.name, _plain(equation, operands), operands[0]
    is_due = all(x.is_due for x in operands if x.remainder is not None)
    verdict = _worst_choice(operands) if name == "select_n" else _worst(operands)
    if name in ("max", "min"):
        rests = [_extreme(name, *operands).rest()]
    elif name == "clamp":
        rests = [_extreme("min", _extreme("max", operands[1], first), operands[2]).rest()]
    elif name == "abs":
        rests = [_where(first.value < 0, -first.rest(), first.rest())]
    elif name == "select_n":
        rests = [lax.select_n(first.value, *(x.rest() for x in operands[1:]))]
    elif name == "convert_element_type":
        narrow, lost = jnp.finfo(values[0].dtype), first.rest()
        if narrow.bits < jnp.finfo(first.value.dtype).bits:
            lost += first.value - lax.reduce_precision(first.value, narrow.nexp, narrow.nmant)
            verdict = jnp.where(verdict == IDLE, IDLE, LOSING)  # the sum was judged when wider
        rests = [lost.astype(values[0].dtype)]
    else:
        rests = bind(equation, equation.params, [x.rest() for x in operands])
    return [_Number(*pair, is_due, verdict) for pair in zip(values, rests, strict=True)]


def _extreme(name: str, a: _Number, b: _Number) -> _Number:
    """The larger or the smaller of two numbers. Between equal values the remainders decide."""
    pick = jnp.maximum if name == "max" else jnp.minimum
    value = pick(a.value, b.value)
    return _Number(value, pick((a.value - value) + a.rest(), (b.value - value) + b.rest()))


def _where(condition: Array, new: Array, old: Array | float) -> Array:
    """`jnp.where`, without a nested call."""
    other = jnp.broadcast_to(jnp.asarray(old, new.dtype), new.shape)
    return lax.select(jnp.broadcast_to(condition, new.shape), new, other)
