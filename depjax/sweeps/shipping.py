"""Pickling an experiment with the user's code in it, since a worker cannot import that code."""

import dataclasses
import functools
import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import equinox as eqx
import jax

from depjax.sweeps.saved.description import is_user_module


def pack(value: object) -> bytes:
    """Bytes for `pickle.loads`."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if is_user_module(name)
        and name not in registered
        and getattr(module, "__name__", None) == name
        and str(getattr(module, "__file__", "")).endswith(".py")
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        content = io.BytesIO()
        _Pickler(content).dump(value)
        return content.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    """cloudpickle makes an empty class and fills it in, which loses what makes it a pytree."""

    def reducer_override(self, value: Any) -> object:
        reduced = super().reducer_override(value)
        is_by_value = isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6
        if not is_by_value or not jax.tree_util.is_tree_node(value):
            return reduced
        if not issubclass(value, eqx.Module):
            return *reduced[:5], functools.partial(_fill_and_register, reduced[5])
        static = {field.name: _is_static(field) for field in dataclasses.fields(value)}
        return _empty_module, (value.__name__, value.__bases__, static), *reduced[2:]


def _is_static(field: dataclasses.Field[object]) -> bool:
    return field.metadata.get("static", False) or not field.metadata.get("pytree_node", True)


def _empty_module(name: str, bases: tuple[type, ...], static: dict[str, bool]) -> type:
    """Equinox reads the fields as it makes the class, so they cannot be filled in later."""
    fields = {field: eqx.field(static=flag, kw_only=True) for field, flag in static.items()}
    return type(bases[0])(name, bases, {"__annotations__": dict.fromkeys(static, Any), **fields})


def _fill_and_register(fill: Callable[[type, object], None], kind: type, members: object) -> None:
    fill(kind, members)
    if jax.tree_util.is_tree_node(kind):
        return
    if hasattr(kind, "tree_flatten"):
        jax.tree_util.register_pytree_node_class(kind)
    elif dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        static = [field.name for field in fields if _is_static(field)]
        traced = [field.name for field in fields if field.name not in static]
        jax.tree_util.register_dataclass(kind, traced, static)
