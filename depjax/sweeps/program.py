"""One method's run, traced once for its whole grid: the start, one step, and the readings."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PRNGKeyArray, PyTree

from depjax.base import Axis, Horizon, Law, trees
from depjax.base.axis import placeholders, select
from depjax.base.checks import as_array
from depjax.base.tracing import afresh, equations, size_in_bytes
from depjax.loop.cell import Carry, Cell, Stop
from depjax.loop.keys import Use, seed_keys
from depjax.loop.routes import find_routes
from depjax.problems.means import measuring
from depjax.streams.finite.checked import broken_kernels
from depjax.streams.wrappers import Reference, draw_reference, is_approximate
from depjax.sweeps.experiment import Experiment
from depjax.sweeps.fingerprint import Hasher, is_built_in, unseen
from depjax.sweeps.trace import Dims, Name, Named, Slot, Trace, by_name, trace

KEYS, CHUNK, SPAN, STOP = Name("keys"), Name("chunk"), Name("span"), Name("stop")
OUTSIDE, IS_FINITE, STRETCH = Name("outside"), Name("is_finite"), Name("stretch")
RUN = ("params", "stream", "method")
"""The groups of the carry that no measure has a part in."""

Groups = dict[str, PyTree]
Box = Sequence[Sequence[int]]
"""Some cells of a program's grid, as their positions along each dimension."""

_BY_MEASURE = ("draws", "memory", "tracked", "costs")
_INDEX = jax.ShapeDtypeStruct((), jnp.int32)


def trace_programs(experiment: Experiment, hasher: Hasher) -> list["Program"]:
    """One program for each method and each value of its looped axes. Call it while `observing`."""
    uploads = _Uploads()
    return [
        Program(experiment, label, looped, hasher, uploads)
        for label in experiment.cells
        for looped in experiment.loops(label)
    ]


@contextlib.contextmanager
def observing(experiment: Experiment) -> Iterator[None]:
    """The context in which an experiment is traced: its settings, and no stale trace."""
    with (
        experiment.settings.applied(),
        contextlib.nullcontext() if is_built_in(experiment.cells) else afresh(),
    ):
        yield


class Program:
    """The traces of one method, at one value of each looped axis.

    The program's grid has the seed first and then the traced axes. Its arguments are the floats,
    arrays, axes and horizons inside the cell. Making a program runs the user's code under trace, so
    errors in that code surface here.
    """

    def __init__(
        self,
        experiment: Experiment,
        label: str,
        looped: dict[str, int],
        hasher: Hasher,
        uploads: "_Uploads",
    ) -> None:
        self.experiment, self.label, self.looped = experiment, label, looped
        self.hasher, self._uploads = hasher, uploads
        self.cell: Cell = select(experiment.cells[label], looped)
        self.stops, self.batch_size = experiment.stops(self.cell), self.cell.batch_size

        leaves, self._structure = jax.tree.flatten(self.cell)
        self._statics = [None if is_argument(leaf) else _checked(leaf) for leaf in leaves]
        self.arguments = list(filter(is_argument, leaves))
        self.values = [_as_array(leaf, experiment) for leaf in self.arguments]
        present = {leaf.name for leaf in self.arguments if isinstance(leaf, Axis)}
        self.axes = {k: axis for k, axis in experiment.axes(label).items() if k in present}

        slots = list(map(self._slot_of_argument, self.arguments, self.values))
        self._given = {
            "arguments": [slot.model for slot in slots],
            "keys": jax.ShapeDtypeStruct((len(Use),), seed_keys(0, np.zeros(())).dtype),
        }
        self._dtype: np.dtype | None = None
        self._dtype = self._precision_of_start()
        self.traces: dict[str, Trace] = {}
        self.measures_with_law: set[str] = set()
        self.shapes = self._trace_all()
        """The groups of arrays that the traces read and write."""
        dims = self._find_dims(slots)
        self.slots = {
            name: Slot(model, dims.get(name, Dims()))
            for name, model in by_name(self._given | self.shapes).items()
        }
        self.remainders = self._find_remainders()
        """For each running sum of the step, the array that keeps what rounding takes from it."""
        self.slots |= {remainder: self.slots[name] for name, remainder in self.remainders.items()}
        self.slots[SPAN] = Slot(jax.ShapeDtypeStruct((2,), jnp.int32), Dims())

    def names(self, *groups: str) -> list[Name]:
        """The arrays of these groups, group by group."""
        return [name for group in groups for name in self.slots if name.group == group]

    @functools.cached_property
    def carry(self) -> list[Name]:
        """The arrays that a run needs in order to go on."""
        return self.names(*RUN, *_BY_MEASURE)

    @functools.cached_property
    def moving(self) -> list[Name]:
        """The arrays of the carry that a step changes."""
        return [name for name in self.carry if self.traces["step"].passed_on.get(name) != name]

    @functools.cached_property
    def report(self) -> list[Name]:
        """The arrays that a block keeps at each checkpoint."""
        return [*self.names("readings"), IS_FINITE, *self.names("costs")]

    @functools.cached_property
    def operations(self) -> dict[str, list[JaxprEqn]]:
        """Every operation of each trace."""
        return {name: list(equations(one.closed.jaxpr)) for name, one in self.traces.items()}

    @functools.cached_property
    def unseen(self) -> set[str]:
        """The operations that no fingerprint covers."""
        return unseen(equation for found in self.operations.values() for equation in found)

    @functools.cached_property
    def state(self) -> list[jax.ShapeDtypeStruct]:
        """The arrays that change from step to step and differ from seed to seed."""
        return [self.slots[name].model for name in self.moving if 0 in self.slots[name].dims]

    @functools.cached_property
    def state_bytes(self) -> int:
        """The size of `state` in one cell."""
        return sum(map(size_in_bytes, self.state))

    @functools.cached_property
    def stream_dims(self) -> Dims:
        """The dimensions of the grid along which the samples differ."""
        return Dims([0]).union(*(self.slots[name].dims for name in self.names("stream")))

    def inputs(self, box: Box, device: jax.Device) -> dict[Name, Array]:
        """The arguments and the keys of some cells, on a device."""
        picked = [np.array(along if len(along) > 1 else along[0]) for along in box]
        inputs = {KEYS: jax.device_put(seed_keys(self.experiment.seed, picked[0]), device)}
        for name, value in zip(self.names("arguments"), self.values, strict=True):
            if dims := self.slots[name].dims:
                inputs[name] = jax.device_put(value[picked[min(dims)]], device)
            else:
                inputs[name] = self._uploads.put(value, device)
        return inputs

    def trace(self, function: Callable[..., Groups], **groups: PyTree) -> tuple[Trace, Groups]:
        """Trace `function(cell, keys, **groups)`, with floats in the parameters' precision."""

        def of_arguments(arguments: list[Array], **groups: PyTree) -> Groups:
            remaining = map(self._cast, arguments)
            leaves = [next(remaining) if leaf is None else leaf for leaf in self._statics]
            return function(jax.tree.unflatten(self._structure, leaves), **groups)

        return trace(of_arguments, **self._given, **groups)

    def _cast(self, array: Array) -> Array:
        is_float = jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(self._dtype) if self._dtype and is_float else array

    def _slot_of_argument(self, leaf: object, value: np.ndarray | Array) -> Slot:
        dtype = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
        if isinstance(leaf, Axis):
            dim = 1 + list(self.axes).index(leaf.name)
            return Slot(jax.ShapeDtypeStruct(value.shape[1:], dtype), Dims([dim]))
        return Slot(jax.ShapeDtypeStruct(value.shape, dtype), Dims())

    def _precision_of_start(self) -> np.dtype:
        _, first = self.trace(lambda cell, keys: {"params": cell.problem.initial(keys[Use.START])})
        if not jax.tree.leaves(first["params"]):
            raise ValueError("the problem's init holds no parameters")
        return jnp.result_type(jnp.float32, *jax.tree.leaves(first["params"]))

    def _add(self, name: str, function: Callable[..., Groups], **groups: PyTree) -> Groups:
        self.traces[name], made = self.trace(function, **groups)
        return made

    def _trace_all(self) -> Groups:
        begun = self._add("begin", _begin)
        started = {group: begun[group] for group in ("params", "stream", "example")}
        carry = self._add("prepare", _prepare, **started)
        wanted = {OUTSIDE, *self.traces["prepare"].inputs}
        self.traces["begin"] = self.traces["begin"].only(wanted)  # few methods read the example

        drawn = self._add("reference", _reference, params=begun["params"], stretch=_INDEX)
        reference = self.traces["reference"]
        if any(name.group == "params" for name in reference.inputs):
            # The law depends on the parameters, so the measures draw it anew at each point.
            self.traces["reference"] = reference.only(by_name({"survey": drawn["survey"]}))
        else:
            carry["reference"] = drawn["reference"]

        noise = self._add("noise", _noise, chunk=_INDEX)["noise"]
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), noise)
        carry, _ = _settle(functools.partial(self._add, "step", _step, row=row), carry)

        seen = self._add("points", _points, **carry) | {
            "stop": jax.ShapeDtypeStruct((len(Stop._fields),), jnp.int32),
            "extra_samples": Named(dict.fromkeys(carry["memory"], _INDEX)),
        }
        carry, read = _settle(functools.partial(self._add, "read", self._read, **seen), carry)
        floors: Groups = {"floors": Named()}
        if self.measures_with_law and is_approximate(self.cell.law_stream):
            floors = self._add("floors", self._floors, **seen, **carry)
        given = {"stretch": _INDEX, "chunk": _INDEX, "row": row}
        return given | begun | drawn | seen | read | carry | floors

    def _read(self, cell: Cell, keys: PRNGKeyArray, **groups: PyTree) -> Groups:
        def law(name: str, params: PyTree) -> tuple[PyTree, Array]:
            self.measures_with_law.add(name)
            return _law(cell, groups)(params)

        laws = {name: functools.partial(law, name) for name in cell.measures}
        with measuring():
            after, readings = cell.read(keys, laws, *_at_stop(groups))
        is_finite = trees.all_finite(after.params)
        for is_broken in broken_kernels(after.stream):
            is_finite &= ~is_broken
        return {
            "draws": Named(after.draws),
            "memory": Named(after.memory),
            "readings": Named(readings),
            "is_finite": is_finite,
        }

    def _floors(self, cell: Cell, keys: PRNGKeyArray, **groups: PyTree) -> Groups:
        law, names = _law(cell, groups), sorted(self.measures_with_law)
        with measuring():
            floors = {name: cell.floor(name, keys, law, *_at_stop(groups)) for name in names}
        return {"floors": Named(floors)}

    def _find_remainders(self) -> dict[Name, Name]:
        step = self.traces["step"]  # a stream's sums are left alone, so a seed keeps its samples
        sums = [name for name in self.names("params", "method", "tracked") if name in step.inputs]
        kept, _ = find_routes(step.closed.jaxpr, step.positions(sums))
        return {sums[i]: Name("remainder", str(sums[i])) for i in kept}

    def _find_dims(self, arguments: Sequence[Slot]) -> dict[Name, Dims]:
        dims = {Name("arguments", "", i): argument.dims for i, argument in enumerate(arguments)}
        dims[KEYS] = Dims([0])
        while True:  # each pass adds a dimension to some array, or is the last
            before = dict(dims)
            for traced in self.traces.values():
                for name, found in traced.spread(dims).items():
                    name = name._replace(group="row") if name.group == "noise" else name
                    dims[name] = dims.get(name, Dims()) | found
            if dims == before:
                return dims


def is_argument(leaf: object) -> bool:
    """Whether a leaf of a cell is an argument of its program, and not a part of its code."""
    return isinstance(leaf, Axis | Horizon) or trees.is_traced(leaf)


def _checked(leaf: object) -> object:
    if not isinstance(leaf, type) and placeholders(getattr(leaf, "__dict__", None)):
        raise TypeError(
            f"a {type(leaf).__name__} holds an axis but is not a pytree; make it an "
            "equinox.Module, or put the axis around whole objects: Axis(name, {label: object})"
        )
    return leaf


def _as_array(leaf: object, experiment: Experiment) -> np.ndarray | Array:
    if isinstance(leaf, jax.Array):
        return leaf
    if isinstance(leaf, Horizon):
        leaf = float(experiment.samples)
    return trees.in_range(as_array("an array", leaf.values if isinstance(leaf, Axis) else leaf))


class _Uploads:
    """Copies each array to each device once, however many programs use it."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, jax.Device], tuple[object, Array]] = {}
        self._lock = threading.Lock()

    def put(self, array: np.ndarray | Array, device: jax.Device) -> Array:
        with self._lock:
            if (id(array), device) not in self._copies:
                self._copies[id(array), device] = array, jax.device_put(array, device)
            return self._copies[id(array), device][1]


def _groups(carry: Carry) -> Groups:
    return {k: Named(v) if k in _BY_MEASURE else v for k, v in carry._asdict().items()}


def _carry(groups: Mapping[str, PyTree]) -> Carry:
    return Carry(**{k: dict(groups[k]) if k in _BY_MEASURE else groups[k] for k in Carry._fields})


def _begin(cell: Cell, keys: PRNGKeyArray) -> Groups:
    return dict(zip(("params", "stream", "example", "outside"), cell.begin(keys), strict=True))


def _prepare(cell: Cell, keys: PRNGKeyArray, **started: PyTree) -> Groups:
    return _groups(cell.prepare(started["params"], started["stream"], started["example"]))


def _reference(cell: Cell, keys: PRNGKeyArray, params: PyTree, stretch: Array) -> Groups:
    stream = cell.law_stream
    if not isinstance(stream, Reference):
        return {"reference": None, "survey": None}
    if type(stream).law is not Reference.law:
        return {"reference": stream.law(params), "survey": None}
    law, survey = draw_reference(stream, params, stretch)
    return {"reference": law, "survey": survey}


def _noise(cell: Cell, keys: PRNGKeyArray, chunk: Array) -> Groups:
    return {"noise": cell.noise(keys, chunk)}


def _step(cell: Cell, keys: PRNGKeyArray, row: PyTree, **carry: PyTree) -> Groups:
    return _groups(cell.step(row, _carry(carry)))


def _points(cell: Cell, keys: PRNGKeyArray, **carry: PyTree) -> Groups:
    points = cell.points(_carry(carry))
    return {"output": points.get(False), "extrapolated": points.get(True)}


def _law(cell: Cell, groups: Groups) -> Law:
    return lambda params: groups["reference"] or cell.law_stream.law(params)


def _at_stop(groups: Groups) -> tuple[Carry, dict[bool, PyTree], Stop, dict[str, Array]]:
    stop, points = groups["stop"], {False: groups["output"], True: groups["extrapolated"]}
    return _carry(groups), points, Stop(stop[0], stop[1] > 0, stop[2] > 0), groups["extra_samples"]


_OWNERS = {
    "params": "the parameters",
    "stream": "the stream's state",
    "method": "the method's state",
    "tracked": "a measure's memory",
}


def _settle(traced: Callable[..., Groups], carry: Groups) -> tuple[Groups, Groups]:
    """Trace until the carry's dtypes hold: a state that starts as 0 may go on as a float."""
    for _ in range(8):
        after = traced(**carry)
        widened = {k: _widen(k, old, after.get(k, old)) for k, old in carry.items()}
        if by_name(widened) == by_name(carry):
            return carry, after
        carry = widened
    raise ValueError("the dtypes of a state change at every step; cast them with .astype")


def _widen(group: str, before: PyTree, after: PyTree) -> PyTree:
    """The dtypes that hold both. Only a rule's memory may change its shape, to its measure's."""
    if isinstance(before, Named):
        return Named({name: _widen(group, part, after[name]) for name, part in before.items()})
    (old, structure), (new, other) = jax.tree.flatten(before), jax.tree.flatten(after)
    if group in _OWNERS and (structure, [x.shape for x in old]) != (other, [x.shape for x in new]):
        raise ValueError(
            f"one step changed the shapes of {_OWNERS[group]} from {jax.tree.map(np.shape, before)}"
            f" to {jax.tree.map(np.shape, after)}; they must stay as they start. Do the gradient, "
            "the sample and the set match the parameters?"
        )
    widened = [
        a if trees.is_key(a) else jax.ShapeDtypeStruct(b.shape, jnp.result_type(a, b))
        for a, b in zip(old, new, strict=True)
    ]
    return jax.tree.unflatten(structure, widened)
