"""Turning a config's tables into components."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from depjax.base import Axis
from depjax.base.axis import find_axes, lift, over_axes
from depjax.base.checks import check_keywords, integer, real, suggest
from depjax.config.file import AXIS_KEYS, usual_name
from depjax.config.names import Names
from depjax.config.paths import without_paths
from depjax.methods import Gradient

MAX_AXIS_LENGTH = 100_000
_TABLE_READERS = ("read_libsvm", "read_matrix", "read_data")


class ConfigError(ValueError):
    """A mistake in a config. Its message starts with the key."""


class Builder:
    """Builds values. A component gets each of `defaults` that it takes and is not given."""

    def __init__(self, names: Names, **defaults: Any) -> None:
        self._names, self._defaults = names, defaults

    def build(self, value: Any, key: tuple[str, ...]) -> Any:
        """The object for the value at `key`."""
        try:
            return self._build(value, key)
        except ConfigError:
            raise
        except (ValueError, TypeError, OSError) as error:
            raise ConfigError(f"{'.'.join(key)}: {error}") from error

    def _build(self, value: Any, key: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return self._list(value, key)
        if isinstance(value, str) and re.fullmatch(r".+\.py:[\w.]+", value):
            return self._names.resolve(value)
        if not isinstance(value, dict):
            if not isinstance(value, int | float | str):
                raise TypeError(f"a date or a time has no use here; got {value}")
            return value
        if "use" in value:
            return self._component(value, key)
        if "optimizer" in value:
            rest = {name: item for name, item in value.items() if name != "optimizer"}
            build = functools.partial(self._gradient, self._each(rest, key))
            return _over_axes(build, {"factory": self._factory(value["optimizer"], key)})
        if any(name in value for name in AXIS_KEYS):
            return self._axis(value, key)
        if list(value) == ["ref"]:
            return self._names.resolve(value["ref"])
        for name in value:
            if "did you mean" in (hint := suggest(name, ["use", "optimizer", *AXIS_KEYS], 0.8)):
                raise ValueError(f"unknown key {name!r}{hint}")
        return self._each(value, key)

    def _each(self, table: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.build(item, (*key, name)) for name, item in table.items()}

    def _list(self, items: list[Any], key: tuple[str, ...]) -> Any:
        if items and all(type(item) in (int, float) for item in items):
            return np.array(items)
        built = [self._build(item, key) for item in items]
        shapes = {item.shape if isinstance(item, np.ndarray) else None for item in built}
        return np.stack(built) if len(shapes) == 1 and None not in shapes else built

    def _axis(
        self, table: dict[str, Any], key: tuple[str, ...], names: list[str] | None = None
    ) -> Axis:
        """An axis over the table's values once they are built, or over `names` as they are."""
        kind = next(name for name in AXIS_KEYS if name in table)
        for name in table:
            if name not in (kind, "name", "tune"):
                raise ValueError(f"an axis has only {kind!r}, 'name' and 'tune'; got {name!r}")
        values = table[kind]
        if names is not None:
            values = names
        elif kind == "arange":
            values = range(integer("arange", values, at_most=MAX_AXIS_LENGTH))
        elif kind != "sweep":
            values = _spaced(kind, values)
        elif isinstance(values, dict):
            values = self._each(values, (*key, "sweep"))
        elif isinstance(values, list):
            values = [self._build(item, key) for item in values]
        axis = Axis(table.get("name", usual_name(key[-1])), values, table.get("tune", True))
        axis.labels = tuple(without_paths(list(axis.labels)))
        return axis

    def _factory(self, name: Any, key: tuple[str, ...]) -> Any:
        if isinstance(name, dict) and isinstance(name.get("sweep"), list):
            axis = self._axis(name, (*key, "optimizer"), list(name["sweep"]))
            return axis.map(self._names.resolve)
        return self._names.resolve(name)

    def _gradient(self, keywords: dict[str, Any], factory: Any) -> Gradient:
        return Gradient(factory, **keywords)

    def _component(self, table: dict[str, Any], key: tuple[str, ...]) -> Any:
        target = self._names.resolve(table["use"])
        given = {name: item for name, item in table.items() if name != "use"}
        if target is Gradient:
            raise ValueError('write optimizer = "sgd" in place of use = "Gradient"')
        if not (inspect.isclass(target) or inspect.isroutine(target)) and (
            isinstance(target, eqx.Module) or not callable(target)
        ):
            if given:
                raise ValueError(
                    f"{table['use']} is built already, and takes no {next(iter(given))!r}"
                )
            return target
        parameters = inspect.signature(target).parameters
        is_function = not inspect.isclass(target)
        if key[0] == "measures" and is_function and not given and len(parameters) >= 3:
            return target  # the function is the measure, not a way to make one
        keywords: dict[str, Any] = {}
        path = given.get("path")
        if isinstance(path, str) or (isinstance(path, dict) and "sweep" in path):
            name = "path" if "path" in parameters or not parameters else next(iter(parameters))
            keywords[name] = lift(self._names.path, self.build(given.pop("path"), (*key, "path")))
        for name, default in self._defaults.items():
            if name in parameters and name not in given and default is not None:
                keywords[name] = default
        if _reads_tables(target) and "sparse" not in given:
            keywords["sparse"] = "auto"
        check_keywords(target, [*keywords, *given])
        keywords |= self._each(given, key)
        if inspect.isclass(target) and issubclass(target, eqx.Module) and find_axes(keywords):
            try:
                return target(**keywords)
            except TypeError:  # its constructor computes with the value, so it needs each in turn
                pass
        return _over_axes(target, keywords)


def _reads_tables(target: object) -> bool:
    """Whether this is a reader that can keep a table sparse. Asking does not import the readers."""
    is_reader = getattr(target, "__module__", None) == "depjax.io.readers"
    return is_reader and getattr(target, "__name__", "") in _TABLE_READERS


def _over_axes(make: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    """Call `make`, which knows nothing of axes, once for each combination of their values."""
    return over_axes(lambda given: make(**given), keywords)


def _spaced(kind: str, spec: Any) -> list[float]:
    """Rounded to 12 digits, so that `.sel(c=0.03)` finds its value."""
    if not isinstance(spec, list) or len(spec) != 3:
        raise ValueError(f"{kind} is [first, last, count]; got {spec!r:.60}")
    floor = 0 if kind == "geomspace" else None
    first, last = (real(f"each end of {kind}", end, above=floor) for end in spec[:2])
    count = integer(f"the count of {kind}", spec[2], at_most=MAX_AXIS_LENGTH)
    return [float(f"{value:.12g}") for value in getattr(np, kind)(first, last, count)]
