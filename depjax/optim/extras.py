"""What an optimizer is given beyond the gradient, by optax's protocol for extra arguments."""

from collections.abc import Callable
from typing import Any

import optax
from jaxtyping import Array, PyTree

from depjax.optim import states


def takes_extras(optimizer: optax.GradientTransformation) -> bool:
    """Whether its type says that its `update` accepts any keyword."""
    return isinstance(optimizer, optax.GradientTransformationExtraArgs | optax.MultiSteps)


def extra_arguments(
    optimizer: optax.GradientTransformation,
    state: PyTree,
    loss: Callable[[PyTree], Array],
    params: PyTree,
    gradient: PyTree,
) -> dict[str, Any]:
    """`value`, `grad` and `value_fn`, for an optimizer whose type says that it takes extras.

    Two optimizers of optax.contrib depart from the protocol: SAM accepts none of the three, and
    Sophia calls the loss `obj_fn`, a name that the line searches reject.
    """
    if not takes_extras(optimizer) or states.find(state, optax.contrib.SAMState):
        return {}
    extras = {"value": loss(params), "grad": gradient, "value_fn": loss}
    if states.find(state, optax.contrib.HutchinsonState):
        extras["obj_fn"] = loss
    return extras


def example_update(
    optimizer: optax.GradientTransformation,
) -> Callable[[PyTree, PyTree, PyTree], tuple[PyTree, PyTree]]:
    """`optimizer.update` with the extras of a made-up loss, to be traced before any loss is met."""

    def loss(point: PyTree) -> Array:
        return optax.tree.norm(point, squared=True)

    def update(gradient: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        extras = extra_arguments(optimizer, state, loss, params, gradient)
        return optimizer.update(gradient, state, params, **extras)

    return update
