"""A sweep written as a TOML file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from depjax.base.axis import lift
from depjax.base.conversions import in_precision
from depjax.base.measures import MeasureLike
from depjax.config.build import Builder, ConfigError
from depjax.config.file import read_config
from depjax.config.names import Names
from depjax.config.paths import without_paths
from depjax.problems import Problem
from depjax.sweeps.api import run_experiment
from depjax.sweeps.experiment import Experiment, make_experiment

if TYPE_CHECKING:
    from distributed import Client

if TYPE_CHECKING:
    import xarray as xr


@dataclasses.dataclass(frozen=True)
class Config:
    """The arguments of `sweep`, as `load_config` built them from a file.

    To change one argument, make a copy with `dataclasses.replace(config, seeds=64)`.

    Examples:
        >>> from importlib.resources import files
        >>> from depjax.config import load_config
        >>> config = load_config(files("depjax.configs") / "quickstart.toml", ["samples=10"])
        >>> config.run()["psgd"].sizes["samples"]
        8
    """

    # The file decides the classes of these three, and a script may read any of their fields.
    problem: Any
    stream: Any
    methods: dict[str, Any]
    measures: dict[str, MeasureLike]
    seeds: int
    samples: int
    checkpoints: Sequence[int] | None
    seed: int
    precision: str
    figure: dict[str, Any]
    """The `[figure]` table, as plain data for a script to read."""
    _name: str
    _tables: dict[str, Any]
    _files: dict[str, str]
    timed: bool = False
    search: dict[str, Any] | None = None
    """The `[search]` table. With one, `run` calls `search` with these further arguments."""

    def _experiment(self) -> Experiment:
        components = self.problem, self.stream, self.methods, self.measures
        sizes = self.seeds, self.samples, self.checkpoints
        return make_experiment(*components, *sizes, self.seed, self.timed)

    def run(
        self,
        progress: bool | None = None,
        out: str | Path | None = None,
        force: bool = False,
        client: Client | None = None,
        update: bool = False,
        trust: bool = False,
    ) -> xr.DataTree:
        """Run the sweep, or the search. The arguments are those of `sweep`."""
        tables = self._tables | {"seeds": self.seeds, "samples": self.samples}
        origin = {"config": json.dumps(tables), "files": json.dumps(self._files)}
        with in_precision(self.precision == "float64"):
            if self.search is not None:
                from depjax.searches.api import Arguments, Options, run_search  # loads xarray

                given = (getattr(self, field.name) for field in dataclasses.fields(Arguments))
                flags = {"update": update, "trust": trust, "force": force}
                arguments = Arguments(*given), Options(**self.search), self.timed
                return run_search(*arguments, progress, out, flags, client, origin)
            return run_experiment(
                self._experiment(),
                progress=progress,
                out=out,
                force=force,
                client=client,
                label=self._name,
                update=update,
                trust=trust,
                origin=origin,
            )


def load_config(path: str | Path, overrides: Sequence[str] = (), quick: bool = False) -> Config:
    """Read a config and build its components. **This runs any code that the config names.**

    Args:
        path: A TOML file.
        overrides: Changes such as `"stream.relaxation_time=4"`, as `--set` takes them.
        quick: Apply the file's `[quick]` table.

    Examples:
        >>> from importlib.resources import files
        >>> from depjax.config import load_config
        >>> load_config(files("depjax.configs") / "quickstart.toml", ["seeds=2"]).seeds
        2
    """
    path = Path(path)
    tables, names = read_config(path, overrides, quick), Names(path.parent)
    default = "float64" if jax.config.read("jax_enable_x64") else "float32"
    precision = tables.get("precision", default)
    try:
        with in_precision(precision == "float64"):
            problem = _problem(tables["problem"], names)
            config = Config(
                problem=problem,
                stream=_stream(tables.get("stream"), problem, names),
                methods=_section(tables, "methods", names, 'optimizer = "sgd" or use = "..."'),
                measures=_section(tables, "measures", names, 'use = "MoreauGradient"'),
                seeds=tables["seeds"],
                samples=tables["samples"],
                checkpoints=tables.get("checkpoints"),
                seed=tables.get("seed", 0),
                precision=precision,
                figure=tables.pop("figure", {}),
                _name=path.stem,
                _tables=without_paths(tables),
                _files=names.inputs(tables),
                timed=tables.get("timed", False),
                search=tables.get("search"),
            )
            checked = config._experiment()
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
    return dataclasses.replace(config, seeds=checked.seeds, samples=checked.samples)


def build(table: Any, states: Any = None) -> Any:
    """Build the component that a table under `[figure]` describes.

    A stream whose table has no `values` gets `states` as its values.
    """
    return Builder(Names(Path()), values=states).build(table, ("figure",))


def _problem(table: dict[str, Any], names: Names) -> Any:
    is_plain = "use" not in table and ("loss" in table or "gradient" in table)
    problem = Builder(names).build({"use": "Problem"} | table if is_plain else table, ("problem",))

    def check(one: object) -> None:
        if not isinstance(one, Problem):
            raise ConfigError(
                f'problem: expected use = "QuarticBox" or another Problem; got {one!r:.60}'
            )

    lift(check, problem)
    return problem


def _stream(table: dict[str, Any] | None, problem: Any, names: Names) -> Any:
    def for_problem(one: Problem) -> Any:
        if table:
            own = {"values": getattr(one, "states", None), "stream": getattr(one, "stream", None)}
            stream = Builder(names, problem=one, **own).build(table, ("stream",))
            if isinstance(stream, dict):
                raise ConfigError('stream: expected use = "Refresh" or another stream')
            return stream
        if not hasattr(one, "stream"):
            raise ConfigError("[stream] is missing, and the problem has no stream of its own")
        return one.stream

    return lift(for_problem, problem)


def _section(tables: dict[str, Any], section: str, names: Names, expected: str) -> dict[str, Any]:
    built = {}
    for name, table in tables[section].items():
        built[name] = Builder(names).build(table, (section, name))
        if isinstance(built[name], dict | list | str | int | float):
            raise ConfigError(
                f"{section}.{name}: expected a table with {expected}; got {table!r:.60}"
            )
    return built
