"""What depjax exports is documented, and an editor sees the same names as Python does."""

import ast
import re
from pathlib import Path

import pytest
import typer

import depjax as dj
from depjax.cli import make_app

ROOT = Path(__file__).resolve().parents[1]
SUBPACKAGES = [name for name in dir(dj) if name not in dj.__all__]


@pytest.mark.parametrize("name", ["", *SUBPACKAGES])
def test_a_lazy_package_lists_the_names_that_its_stub_imports(name):
    package = getattr(dj, name) if name else dj
    assert all(hasattr(package, export) for export in package.__all__)
    stub = Path(package.__file__).with_suffix(".pyi")
    if stub.exists():
        imports = [x for x in ast.parse(stub.read_text()).body if isinstance(x, ast.ImportFrom)]
        # A type checker takes a name in a stub for an export only if it is imported with `as`.
        names = [alias.asname for line in imports if line.module for alias in line.names]
        assert sorted(names) == sorted(package.__all__)


def test_every_public_function_and_class_has_an_example():
    packages = [getattr(dj, name) for name in SUBPACKAGES if name != "base"]
    exports = {name: getattr(package, name) for package in packages for name in package.__all__}
    assert [name for name, value in exports.items() if ">>>" not in (value.__doc__ or "")] == []


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    flags = {
        flag
        for command in typer.main.get_command(make_app()).commands.values()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
        if flag.startswith("--")
    }
    assert len(flags) > 30 and not flags - set(re.findall(r"--[\w-]+", manual))
