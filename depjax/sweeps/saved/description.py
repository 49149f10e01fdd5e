"""A readable description of an experiment: its components, numbers and arrays, but not its code.

It lets a refusal name the part that changed. Whether work is reused depends on fingerprints.
"""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depjax.base import Axis
from depjax.sweeps.fingerprint import Hasher

Json = Any
"""Numbers, text and None, in lists and in dictionaries."""

_PACKAGE = str(Path(__file__).parents[2])
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_user_module(name: str | None) -> bool:
    """Whether a module is the user's own, and not Python's, depjax's or an installed package's."""
    if not name or name.partition(".")[0] == "depjax":
        return False
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if module else None
    if not file:
        return name == "__main__" or module is None
    return not file.startswith((_PACKAGE, *_INSTALLED)) and "site-packages" not in file


def checksum(description: Json) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def describe(value: object, hasher: Hasher | None = None) -> Json:
    """Turn components into JSON: numbers as they are, arrays as hashes and code as its name.

    A built-in component counts by its name and public fields, so that a later release, with other
    private tables, recognises the same experiment.
    """
    return _Describer(hasher or Hasher()).describe(value)


class _Describer:
    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher
        self._seen: dict[int, tuple[object, Json]] = {}

    def describe(self, value: object) -> Json:
        if isinstance(value, jax.core.Tracer):
            return "traced"
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return f"{value:.13g}"  # constants from LAPACK differ in their last bits by machine
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, self._describe_new(value)
        return self._seen[id(value)][1]

    def _describe_new(self, value: Any) -> Json:
        if isinstance(value, np.ndarray | jax.Array):
            return self._hasher.array(value)
        if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value):
            matrix = value.tocsr()
            return self.describe([matrix.shape, matrix.indptr, matrix.indices, matrix.data])
        if isinstance(value, Axis):
            return self._each({"axis": value.name, "labels": value.labels, "values": value.values})
        if isinstance(value, Mapping):
            return self._each(value)
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(checksum(self.describe(item)) for item in value)
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        if inspect.isclass(value):
            is_users = any(is_user_module(base.__module__) for base in value.__mro__)
            return {"code": value.__name__} if is_users else value.__name__
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            return self.describe(value.__wrapped__)
        if inspect.isfunction(value):
            module = value.__globals__.get("__name__")
            if is_user_module(module) or "<locals>" in value.__qualname__:
                return {"code": value.__name__}
            return f"{str(module).partition('.')[0]}:{value.__name__}"
        if inspect.ismodule(value):
            return value.__name__
        return self._instance(value)

    def _each(self, items: Mapping[str, object]) -> dict[str, Json]:
        return {str(key): self.describe(item) for key, item in items.items()}

    def _instance(self, value: object) -> Json:
        kind = type(value)
        is_users = is_user_module(kind.__module__)
        if dataclasses.is_dataclass(value):
            fields = {
                field.name: getattr(value, field.name, None)
                for field in dataclasses.fields(value)
                if is_users or not field.name.startswith("_")
            }
            return {"use": self.describe(kind)} | self._each(
                {name: item for name, item in fields.items() if item is not None}
            )
        if is_users:
            return {"use": self.describe(kind)} | self._each(getattr(value, "__dict__", {}))
        if hasattr(value, "__array__"):
            return self._hasher.array(np.asarray(value))
        leaves = jax.tree.leaves(value)
        if len(leaves) != 1 or leaves[0] is not value:
            return {kind.__name__: self.describe(leaves)}
        return (
            repr(value) if isinstance(value, complex | bytes | range | np.dtype) else kind.__name__
        )


def label_keys(labels: Iterable[object]) -> list[str]:
    """A text for each label of an axis, the same from the label as from its description."""
    keys: dict[str, None] = {}
    for label in labels:
        key = str(describe(label))
        while key in keys:
            key += "'"
        keys[key] = None
    return list(keys)


def axes_in(description: Json) -> dict[str, list[str]]:
    """The label keys of each axis in a description."""
    if isinstance(description, dict):
        own = (
            {description["axis"]: label_keys(description["labels"])}
            if _is_axis(description)
            else {}
        )
        return own | axes_in(list(description.values()))
    parts = map(axes_in, description) if isinstance(description, list) else ()
    return {name: labels for part in parts for name, labels in part.items()}


def first_difference(
    old: Json, new: Json, path: str = "", shared_values: bool = False, shared_fields: bool = False
) -> str:
    """The dotted name of the first entry in which two descriptions differ, or else "".

    With `shared_values`, a value that only one of two axes has is no difference. With
    `shared_fields`, neither is a field that only one of two components has.
    """
    if old == new or _may_be_the_same_code(old, new) or _may_be_the_same_code(new, old):
        return ""
    if shared_values and _is_axis(old) and _is_axis(new) and old["axis"] == new["axis"]:
        old = dict(zip(label_keys(old["labels"]), old["values"], strict=True))
        new = dict(zip(label_keys(new["labels"]), new["values"], strict=True))
        pairs = [(old[key], new[key], path) for key in old if key in new]
    elif isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in new if key in old] if shared_fields else list(new | old)
        pairs = [(old.get(key), new.get(key), f"{path}.{key}".lstrip(".")) for key in keys]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(a, b, path) for a, b in zip(old, new, strict=True)]
    else:
        return path or "the description"
    found = (first_difference(*pair, shared_values, shared_fields) for pair in pairs)
    return next(filter(None, found), "")


def _is_axis(description: Json) -> bool:
    return isinstance(description, dict) and description.keys() == {"axis", "labels", "values"}


def _may_be_the_same_code(old: Json, new: Json) -> bool:
    """Version 1 has no package before a function's name, and has `{name: hash}` for user code."""
    if isinstance(old, str) and isinstance(new, str):
        return bool(re.fullmatch(rf"\w+:{re.escape(old)}", new))
    if not all(isinstance(x, dict) and len(x) == 1 for x in (old, new)) or "code" not in new:
        return False
    return "code" in old or bool(re.fullmatch("[0-9a-f]{64}", str(*old.values())))
