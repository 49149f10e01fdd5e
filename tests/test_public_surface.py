"""Released names, signatures and flags. Run this file with `python` to record an addition.

`released_surface.txt` is the record as release 148a01a had it, and is never written again. Each of
its lines is a promise: it may gain optional arguments after those that it has, and nothing else.
"""

import dataclasses
import functools
import hashlib
import inspect
import itertools
import pkgutil
import re
from pathlib import Path

import pytest
import typer

import depjax as dj
from depjax.base.measures import OutputRule
from depjax.cli import make_app

RECORD = Path(__file__).with_name("public_surface.txt")
RELEASED = Path(__file__).with_name("released_surface.txt")


def signature(name, function):
    """`name(a, b=1, *, c)`, without annotations."""
    found = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(kept)}"


def members(name, kind):
    """The constructor, and the fields and methods that no public base has."""
    yield signature(name, kind)
    inherited = {member for base in kind.__mro__[1:] if base in exported() for member in dir(base)}
    plumbing = {m for base in (OutputRule, tuple) if issubclass(kind, base) for m in dir(base)}
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*dir(kind), *fields} - inherited - plumbing:
        value = getattr(kind, member, None)
        if not member.startswith("_"):
            yield signature(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"


@functools.cache
def exported():
    packages = [getattr(dj, name) for name in dir(dj) if name not in dj.__all__]
    return {getattr(p, name): f"{p.__name__}.{name}" for p in packages for name in p.__all__}


def surface():
    lines = [f"depjax.{name}" for name in dj.__all__]
    for value, name in exported().items():
        if inspect.isclass(value) and not issubclass(value, Warning):
            lines += members(name, value)
        else:
            lines.append(signature(name, value) if inspect.isfunction(value) else name)
    return sorted({*lines, *commands()})


@functools.cache
def commands():
    return [
        f"depjax {name} {flag}"
        for name, command in typer.main.get_command(make_app()).commands.items()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
    ]


def test_the_public_surface_is_the_recorded_one():
    assert surface() == RECORD.read_text(encoding="utf-8").splitlines()


def broken(promise):
    """How the package breaks one line of the released surface, if it does."""
    if promise.startswith("depjax "):
        return None if promise in commands() else "the flag is gone"
    name, parenthesis, _ = promise.partition("(")
    owner, _, member = name.rpartition(".")
    parent = pkgutil.resolve_name(owner)
    if inspect.ismodule(parent) and member not in parent.__all__:
        return "it is not exported"
    if not hasattr(parent, member):
        return None if member in getattr(parent, "__dataclass_fields__", ()) else "it is gone"
    if not parenthesis:
        return None
    whole = inspect.signature(getattr(parent, member)).parameters.values()
    now = [p.replace(annotation=p.empty) for p in whole if p.name != "self"]
    old = set(re.findall(r"\w+", promise[len(name) :]))
    kept = [p for p in now if p.name in old]
    in_order = [p for p in now if p.kind <= p.VAR_POSITIONAL]
    if any(p.default is p.empty and p.kind not in (2, 4) for p in now if p not in kept):
        return "it has a new required argument"
    if any(a not in kept and b in kept for a, b in itertools.pairwise(in_order)):
        return "a new argument stands before an old one"
    return None if f"{name}{inspect.Signature(kept)}" == promise else "its arguments changed"


def test_every_released_name_still_works():
    content = RELEASED.read_text(encoding="utf-8")
    frozen = "4c86883840e98cf5bc7aeb520d5f16ea49d7c010a97316c3dcb21024cc06c2b1"
    assert hashlib.sha256(content.encode()).hexdigest() == frozen
    assert {line: why for line in content.splitlines() if (why := broken(line))} == {}


@pytest.mark.parametrize(
    "promise",
    ["depjax.gone", "depjax run --gone", "depjax.prox.Ball.gone", "depjax.prox.Ball(size=1.0)"],
)
def test_a_break_would_be_seen(promise):
    assert broken(promise)


def test_the_manual_lists_every_flag():
    manual = (RECORD.parents[1] / "docs" / "cli.md").read_text(encoding="utf-8")
    flags = {word for line in surface() for word in line.split() if word.startswith("--")}
    assert len(flags) > 30 and not flags - set(re.findall(r"--[\w-]+", manual))


def test_every_public_function_and_class_has_an_example():
    lacking = [name for value, name in exported().items() if ">>>" not in (value.__doc__ or "")]
    assert [name for name in lacking if not name.startswith("depjax.base.")] == []


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n", encoding="utf-8")
