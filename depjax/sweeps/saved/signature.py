"""Taking the record of an experiment: its description, and the fingerprints of its traces.

Stored work is matched by these fingerprints, so a change to how they are taken makes every saved
run ask for `--trust`.
"""

import collections
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax.base import Axis, Horizon, trees
from depjax.base.checksums import digest
from depjax.base.resources import collector_paused
from depjax.base.tracing import equations
from depjax.loop.cell import Cell
from depjax.loop.keys import Use
from depjax.streams.sampling import as_block_stream, chunk_noise
from depjax.sweeps.experiment import Experiment
from depjax.sweeps.fingerprint import Hasher, unseen
from depjax.sweeps.program import RUN, Groups, Program, is_argument, observing, trace_programs
from depjax.sweeps.saved.description import Json, describe, label_keys
from depjax.sweeps.saved.record import Record
from depjax.sweeps.trace import Name

SMALL_ARRAY = 4096
"""Up to this size, an argument counts as the run rounds it."""


@collector_paused()
def observe(experiment: Experiment) -> tuple[list[Program], Record]:
    """Check and trace the user's code, and record what would run."""
    hasher = Hasher()
    description = _identity(experiment, hasher)
    experiment.check_values()
    with observing(experiment):
        programs = trace_programs(experiment, hasher)
        fingerprints = _fingerprints(programs)
    return programs, Record(experiment.seeds, experiment.samples, description, fingerprints)


def _identity(experiment: Experiment, hasher: Hasher) -> dict[str, Json]:
    """The readable description. Take it before the user's code runs, which may keep counters."""
    cell = next(iter(experiment.cells.values()))
    parts = {
        "problem": cell.problem,
        "stream": cell.stream,
        "methods": {label: cell.method for label, cell in experiment.cells.items()},
        "order of methods": list(experiment.cells),
        "order of axes": [list(experiment.axes(label)) for label in experiment.cells],
        "measures": cell.measures,
        "checkpoints": experiment.listed_checkpoints,
        "seed": experiment.seed,
        "timed": experiment.timed,
    }
    return describe(parts | experiment.settings.recorded(), hasher)


def _place_of(program: Program) -> dict[str, str]:
    """The label key of the program's value on each looped axis."""
    axes = program.experiment.axes(program.label)
    return {name: label_keys(axes[name].labels)[index] for name, index in program.looped.items()}


def _fingerprints(programs: list[Program]) -> dict[str, Json]:
    """The fingerprints of each program, and of the parts that all methods share."""
    experiment, methods = programs[0].experiment, collections.defaultdict(list)
    probed: dict[str, dict[str, str | None]] = {}
    for program in programs:
        own = experiment.own_axes(program.label)
        place = repr({name: key for name, key in _place_of(program).items() if name not in own})
        traced = _Traced(program)
        if place not in probed:
            probed[place] = traced.shared_parts()
        shared = {part: probed[place][part] for part in ("problem", "stream")}
        methods[program.label].append({"at": _place_of(program)} | shared | traced.own_parts())

    def overall(part: str) -> str | None:
        found = sorted(
            (place, parts[part], parts[f"{part} axes"]) for place, parts in probed.items()
        )
        return digest(found) if all(one for _, one, _ in found) else None

    return {
        "seed": experiment.seed,
        "problem": overall("problem"),
        "stream": overall("stream"),
        "measures": {name: overall(f"measures.{name}") for name in programs[0].cell.measures},
        "methods": dict(methods),
        "lengthens": True,
    }


def fingerprint_of(program: Program) -> str:
    """One fingerprint of all that a program runs."""
    return _Traced(program).own_parts()["whole"]


class _Traced:
    """A program's traces, with its arguments standing by their values and an axis by its name."""

    def __init__(self, program: Program) -> None:
        self._program, cell = program, program.cell
        parts: dict[str, PyTree] = {"problem": cell.problem, "stream": cell.stream}
        parts["method"] = cell.method
        parts |= {f"measures.{name}": rule for name, rule in sorted(cell.measures.items())}
        owners = [k for k, part in parts.items() for x in jax.tree.leaves(part) if is_argument(x)]
        self._known: dict[Name, str] = {}
        self._values: dict[str, list[Json]] = {owner: [] for owner in parts}
        for position, (owner, leaf) in enumerate(zip(owners, program.arguments, strict=True)):
            name, value = Name("arguments", "", position), program.values[position]
            if isinstance(leaf, Axis):
                self._known[name] = f"{owner} {leaf.name} {len(self._values[owner])}"
                texts = (self._text(one, name) for one in value)
                self._values[owner].append(dict(zip(label_keys(leaf.labels), texts, strict=True)))
            else:
                self._known[name] = "T" if isinstance(leaf, Horizon) else self._text(value, name)

    def _text(self, value: np.ndarray | Array, name: Name) -> str:
        if value.size <= SMALL_ARRAY and not trees.is_key(value):
            value = np.asarray(value, self._program.slots[name].model.dtype)
            if not value.ndim:
                return f"{value.dtype} {value!s}"
        return self._program.hasher.array(value)

    def _outputs(self, stage: str, **chained: Mapping[Name, str]) -> dict[Name, str]:
        known = self._known | {name: x for part in chained.values() for name, x in part.items()}
        return self._program.traces[stage].fingerprints(self._program.hasher, known)

    def _batch_rule(self, name: str) -> int:
        """`extra_samples` runs on the host. At so large a count it shows nine digits."""
        return self._program.cell.measures[name].extra_samples(2**62)

    def own_parts(self) -> dict[str, Json]:
        """The fingerprints of the run without its measures, of each measure, and of the whole."""
        found = {
            stage: self._outputs(stage) for stage in ("begin", "reference", "prepare", "points")
        }
        rows = {name._replace(group="row"): x for name, x in self._outputs("noise").items()}
        found["step"] = self._outputs("step", rows=rows)
        found["read"] = self._outputs("read", points=found["points"], reference=found["reference"])

        def part(stages: Iterable[str], is_in: Callable[[Name], bool]) -> list[Json]:
            arrays = self._program.slots
            return [
                (stage, name, x, arrays[name].model.shape, str(arrays[name].model.dtype))
                for stage in stages
                for name, x in found[stage].items()
                if is_in(name)
            ]

        def measure(owner: str) -> str:
            groups = ("readings", "memory", "tracked")
            own = part(found, lambda name: name.owner == owner and name.group in groups)
            return digest(own, self._batch_rule(owner))

        run = part(("begin", "prepare", "step"), lambda name: name.group in (*RUN, "example"))
        measures = {name: measure(name) for name in self._program.cell.measures}
        return {
            "run": digest(run, self._program.cell.batch_size),
            "measures": measures,
            "whole": digest(part(found, lambda name: True), sorted(measures.values())),
            "values": {owner: tables for owner, tables in self._values.items() if tables},
            "unseen": sorted(self._program.unseen),
            "axes": list(self._program.axes),
            "reads_horizon": any(isinstance(x, Horizon) for x in self._program.arguments),
        }

    def shared_parts(self) -> dict[str, str | None]:
        """The fingerprints of the problem, the stream and the measures apart from any method."""
        params = self._program.shapes["params"]
        parts: dict[str, str | None] = {"problem": None}
        parts["stream"], shapes = self._probe(_probe_stream, params=params)
        if shapes:
            parts["problem"], _ = self._probe(
                _probe_problem, params=params, sample=shapes["sample"]
            )
        read = self._outputs("read", reference=self._outputs("reference"))
        for owner, rule in self._program.cell.measures.items():
            own = [x for name, x in read.items() if name[:2] == ("readings", owner)]
            is_seen = not (rule.reads_state or self._program.unseen)
            parts[f"measures.{owner}"] = digest(own, self._batch_rule(owner)) if is_seen else None
        axes = {
            f"{k} axes": digest([sorted(x.items()) for x in v]) for k, v in self._values.items()
        }
        return parts | axes

    def _probe(
        self, function: Callable[..., Groups], **groups: PyTree
    ) -> tuple[str | None, Groups]:
        try:
            traced, shapes = self._program.trace(function, **groups)
        except Exception:  # the run itself was traced, so it does not call the part in this way
            return None, {}
        outputs = traced.fingerprints(self._program.hasher, self._known)
        is_seen = not unseen(equations(traced.closed.jaxpr))
        return digest(
            list(outputs.items()), self._program.cell.batch_size
        ) if is_seen else None, shapes


def _probe_stream(cell: Cell, keys: PRNGKeyArray, params: PyTree) -> Groups:
    stream = as_block_stream(cell.source)
    noise = trees.row(chunk_noise(stream, keys[Use.STREAM], np.int32(0)), 0)
    first = stream.init(keys[Use.STREAM_START])
    sample, state = stream.advance(noise, first, params)
    return {"first": first, "sample": sample, "state": state}


def _probe_problem(cell: Cell, keys: PRNGKeyArray, params: PyTree, sample: PyTree) -> Groups:
    problem = cell.problem
    return {
        "start": problem.initial(keys[Use.START]),
        "gradient": problem.gradient(params, sample),
        "prox": problem.regularizer.prox(params, 1.0),
    }
