"""A program's traces as compiled calls over a block of cells, tuned to the kind of device."""

import collections
import concurrent.futures
import functools
import math
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import compiler, trees
from depjax.base.resources import collector_paused
from depjax.base.tracing import equations, widest, work
from depjax.loop.rounding import judging, keeping_remainders
from depjax.streams import sampling
from depjax.sweeps.experiment import Settings
from depjax.sweeps.fingerprint import digest, unseen
from depjax.sweeps.layout import with_axes_reversed
from depjax.sweeps.products import with_sums
from depjax.sweeps.program import CHUNK, RUN, SPAN, Program
from depjax.sweeps.trace import Dims, Name, Slot, Trace

SMALL_STATE, LARGE_STATE = 2**10, 2**20
"""The bytes in one cell from which a step gains by XLA's library calls, and by its threads."""
LONG_AXIS = 64
"""From this length, a last axis fills the vector registers by itself."""
HEAVY_READ = 10**5
"""The operations of one cell's measures from which they repay a thorough compilation."""
READ_BYTES = 2**18
"""The widest array of the measures, over the cells that are measured side by side."""
MAX_COMPILED = 1024
"""How many compiled calls a process keeps."""

Values = Mapping[Name, Array]
Options = dict[str, object]
Compiled = Callable[[Values], dict[Name, Array]]

_UPDATES = {"scatter", "scatter-add", "dynamic_update_slice", "scan", "sort"}


class Call(NamedTuple):
    """A function of one cell's arrays, and all that decides the code that it is compiled to."""

    function: Compiled
    inputs: dict[Name, Slot]
    outputs: dict[Name, Slot]
    passed_on: dict[Name, Name]
    """Further outputs, which are merely one of the inputs."""
    fingerprint: str
    options: Options
    """XLA's options, for a CPU."""
    together: int = 2**62
    """The most cells that run side by side. More would push each other out of the cache."""

    def compile(
        self, sizes: Sequence[int], device: jax.Device, settings: Settings, reverse: bool = False
    ) -> Compiled:
        """The call for a block of these lengths. It compiles in the background, and only once."""
        slots = [*self.inputs.values(), *self.outputs.values()]
        mapped = sorted({d for slot in slots for d in slot.leading(sizes)})
        layout = [(x.model.dtype, x.shape(sizes), [d in x.dims for d in mapped]) for x in slots]
        key = digest(self.fingerprint, layout, self.options, self.together, reverse)
        lower = functools.partial(self._lower, sizes, mapped, device, reverse)
        future = _compile_once((key, device, settings), lower, settings) if self.outputs else None

        def run(values: Values) -> dict[Name, Array]:
            results = future.result()(*(values[name] for name in self.inputs)) if future else ()
            passed = {name: values[source] for name, source in self.passed_on.items()}
            return passed | dict(zip(self.outputs, results, strict=True))

        return run

    def _lower(
        self, sizes: Sequence[int], mapped: list[int], device: jax.Device, reverse: bool
    ) -> compiler.Lowered:
        def cell(*arrays: Array) -> list[Array]:
            results = self.function(dict(zip(self.inputs, arrays, strict=True)))
            return [_fit(results[name], slot.model) for name, slot in self.outputs.items()]

        block: Callable[..., list[Array]] = cell
        room = self.together
        for d in reversed(mapped):
            ins = [0 if d in slot.dims else None for slot in self.inputs.values()]
            outs = [0 if d in slot.dims else None for slot in self.outputs.values()]
            group = max(n for n in range(1, min(sizes[d], max(room, 1)) + 1) if sizes[d] % n == 0)
            if group == sizes[d]:
                block, room = jax.vmap(block, tuple(ins), outs, axis_size=group), room // group
            else:
                block, room = _in_groups(block, ins, outs, sizes[d], group), 1
        place = jax.device_put(0, device).sharding
        shapes = [
            jax.ShapeDtypeStruct(slot.shape(sizes), slot.model.dtype, sharding=place)
            for slot in self.inputs.values()
        ]
        options = compiler.supported(self.options, device.platform)
        return compiler.lower(
            with_axes_reversed(block) if reverse else block, shapes, place, options
        )


@collector_paused()
def compile_block(
    program: Program, sizes: Sequence[int], device: jax.Device, keeps_remainders: bool = False
) -> dict[str, Compiled]:
    """Start to compile every call that a block makes, side by side."""
    on_cpu, settings = compiler.is_cpu(device), program.experiment.settings
    reverse = on_cpu and settings.may_reverse_axes and runs_seeds_last(program, sizes)
    calls = dict(calls_of(program, on_cpu))
    if keeps_remainders:
        calls["steps"] = calls["careful"]
    return {
        name: call.compile(sizes, device, settings, reverse and name == "steps")
        for name, call in calls.items()
        if name not in ("reference", "careful")
    }


def runs_seeds_last(program: Program, sizes: Sequence[int]) -> bool:
    """Whether a block on a CPU gains by the reversed layout, in which each sample is transposed.

    That needs enough seeds to fill a vector register, and cells that share the sample.
    """
    sharing = math.prod(n for d, n in enumerate(sizes) if d not in program.stream_dims)
    return sizes[0] >= 8 and sharing >= 4 and _is_elementwise(program)


def calls_of(program: Program, on_cpu: bool) -> dict[str, Call]:
    """A program's calls, for a CPU or else for an accelerator."""
    with _lock:
        made = _calls.setdefault(program, {})
        if on_cpu not in made:
            with program.experiment.settings.applied():
                made[on_cpu] = _make_calls(program, on_cpu)
        return made[on_cpu]


def _make_calls(program: Program, on_cpu: bool) -> dict[str, Call]:
    threads: Options = compiler.ONE_THREAD if program.state_bytes < LARGE_STATE else {}
    options = dict(threads)
    if program.state_bytes < SMALL_STATE:
        options |= compiler.SMALL_ARRAYS
    if not _is_elementwise(program):
        options |= compiler.WIDE_VECTORS
    calls = {"steps": _loop(program, program.moving, options, on_cpu)}
    if program.experiment.timed:
        own = [name for name in program.moving if name.group in RUN]
        calls["clocked"] = _loop(program, own, options, on_cpu)
    if program.remainders:
        calls["careful"] = _loop(program, program.moving, options, on_cpu, program.remainders)
        if not program.traces["step"].closed.effects:  # judging would call the host once more
            calls["judge"] = _judge(program, options | compiler.SELDOM_RUN)
    for name in ("read", "floors", "points", "begin", "prepare", "reference"):  # slowest first
        if name not in program.traces:
            continue
        traced = program.traces[name]
        if on_cpu and name in ("read", "floors") and work(traced.closed.jaxpr) > HEAVY_READ:
            varies = [Dims([0] if program.slots[x].dims else []) for x in traced.inputs]
            together = READ_BYTES // max(widest(traced.closed.jaxpr, varies, Dims([0])), 1)
            call = _once(program, traced, threads | compiler.LARGE_TABLE)
            calls[name] = call._replace(together=together)
        else:
            calls[name] = _once(program, traced, options | compiler.SELDOM_RUN)
    return calls


def _is_elementwise(program: Program) -> bool:
    """Whether a step works entry by entry on a few short arrays."""
    operations = [*program.operations["noise"], *program.operations["step"]]
    lengths = [n for name in program.moving for n in program.slots[name].model.shape[-1:]]
    return (
        program.state_bytes < SMALL_STATE
        and max(lengths, default=0) < LONG_AXIS
        and not any(equation.primitive.name in _UPDATES for equation in operations)
    )


def _once(program: Program, traced: Trace, options: Options) -> Call:
    """The call that runs a trace once."""
    slots = program.slots
    passed = {new: old for new, old in traced.passed_on.items() if slots[new] == slots[old]}
    traced = traced.only([name for name in traced.outputs if name not in passed])
    inputs = {name: slots[name] for name in traced.inputs}
    outputs = {name: slots[name] for name in traced.outputs}
    # The start is widened to the dtypes of the carry, and read back in those it was traced in.
    models = dict(zip(traced.inputs, traced.closed.in_avals, strict=True))

    def function(values: Values) -> dict[Name, Array]:
        return traced({name: _fit(values[name], model) for name, model in models.items()})

    return Call(function, inputs, outputs, passed, _fingerprint(program, [traced], inputs), options)


def _step_and_noise(program: Program, moving: list[Name]) -> tuple[Trace, Trace, dict[Name, Slot]]:
    """The step of these arrays, the noise that it reads, and the inputs of a call around both."""
    step = program.traces["step"].only(moving)
    rows = [name._replace(group="noise") for name in step.inputs if name.group == "row"]
    noise = program.traces["noise"].only(rows)
    names = dict.fromkeys([SPAN, *moving, *noise.inputs, *step.inputs])
    inputs = {name: program.slots[name] for name in names if name != CHUNK and name.group != "row"}
    return step, noise, inputs


def _rows(noise: Trace, values: Values, chunk: Array) -> dict[Name, Array]:
    """The noise of a chunk, under the names by which a step reads one row of it."""
    return {name._replace(group="row"): x for name, x in noise({**values, CHUNK: chunk}).items()}


def _loop(
    program: Program,
    moving: list[Name],
    options: Options,
    on_cpu: bool,
    remainders: Mapping[Name, Name] | None = None,
) -> Call:
    """The call that takes the steps first ≤ t < last, which the array `SPAN` holds."""
    step, noise, inputs = _step_and_noise(program, moving)
    sums, added = list(remainders or {}), list((remainders or {}).values())
    outputs = {name: program.slots[name] for name in [*moving, *added]}
    inputs |= outputs
    writes_sums = on_cpu and not _is_elementwise(program)
    loop = sampling.over_steps if on_cpu else sampling.over_whole_chunks

    def steps(values: Values) -> dict[Name, Array]:
        rewritten = step
        if sums:  # saved work is still matched by the step as it was traced
            closed, _ = keeping_remainders(step.closed, step.positions(sums))
            rewritten = Trace(closed, step.inputs + added, dict.fromkeys(step.outputs + added, True))
        if writes_sums:
            rewritten = rewritten.changed(with_sums)

        def one(row: Values, carry: Values) -> dict[Name, Array]:
            stepped = rewritten({**values, **carry, **row})
            return {name: _fit(x, outputs[name].model) for name, x in stepped.items()}

        first, last = values[SPAN]
        carry = {name: values[name] for name in outputs}
        return loop(one, functools.partial(_rows, noise, values), carry, first, last)

    compensated = [moving.index(name) for name in sums]
    fingerprint = digest(on_cpu, compensated, _fingerprint(program, [noise, step], inputs))
    return Call(steps, inputs, outputs, {}, fingerprint, options)


def _judge(program: Program, options: Options) -> Call:
    """The call that tells what rounding would take from the first step of `SPAN`."""
    step, noise, inputs = _step_and_noise(program, program.moving)
    sums, verdict = list(program.remainders), jax.ShapeDtypeStruct((), jnp.int32)
    outputs = {Name("verdict", str(name)): Slot(verdict, program.slots[name].dims) for name in sums}

    def judge(values: Values) -> dict[Name, Array]:
        closed, _ = judging(step.closed, step.positions(sums))
        chunk, index = divmod(values[SPAN][0], sampling.CHUNK)
        row = trees.row(_rows(noise, values, chunk), index)
        return Trace(closed, step.inputs, dict.fromkeys(outputs, True))({**values, **row})

    fingerprint = digest("judge", _fingerprint(program, [noise, step], inputs))
    return Call(judge, inputs, outputs, {}, fingerprint, options)


def _fingerprint(program: Program, traces: list[Trace], inputs: Iterable[Name]) -> str:
    """The fingerprint of a call's code, in which the inputs count by their position."""
    jaxprs = [traced.closed.jaxpr for traced in traces]
    if any(jaxpr.effects or (program.unseen and unseen(equations(jaxpr))) for jaxpr in jaxprs):
        return uuid.uuid4().hex  # it calls this very sweep's Python, so it is never shared
    known = {name: f"input {position}" for position, name in enumerate(inputs)}
    for traced in traces:
        found = traced.fingerprints(program.hasher, known)
        known |= {n._replace(group="row"): x for n, x in found.items() if n.group == "noise"}
    return digest(list(found.values()))


def _fit(array: Array, model: jax.ShapeDtypeStruct) -> Array:
    """`array` in the shape and the dtype of `model`."""
    array = jnp.asarray(array)
    if trees.is_key(model) or (array.shape, array.dtype) == (model.shape, model.dtype):
        return array
    return jnp.broadcast_to(jnp.asarray(array, model.dtype), model.shape)


def _in_groups(
    function: Callable[..., list[Array]],
    ins: list[int | None],
    outs: list[int | None],
    length: int,
    group: int,
) -> Callable[..., list[Array]]:
    """Like `vmap`, with only `group` cells side by side at a time."""

    def mapped(*arrays: Array) -> list[Array]:
        def one(parts: tuple[Array, list[Array | None]]) -> list[Array]:
            return function(*(x if p is None else p for x, p in zip(arrays, parts[1], strict=True)))

        varying = [None if axis is None else x for x, axis in zip(arrays, ins, strict=True)]
        batch_size = group if group > 1 else None
        results = jax.lax.map(one, (jnp.arange(length), varying), batch_size=batch_size)
        return [x[0] if axis is None else x for x, axis in zip(results, outs, strict=True)]

    return mapped


_lock = threading.RLock()
_calls: weakref.WeakKeyDictionary[Program, dict[bool, dict[str, Call]]] = (
    weakref.WeakKeyDictionary()
)
_compiled: collections.OrderedDict[object, concurrent.futures.Future[compiler.Arrays]]
_compiled = collections.OrderedDict()
_compilers = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="depjax-compile")


def _compile_once(
    key: object, lower: Callable[[], compiler.Lowered], settings: Settings
) -> concurrent.futures.Future[compiler.Arrays]:
    def compile_lowered(lowered: compiler.Lowered) -> compiler.Arrays:
        with settings.applied():
            return lowered.compile()

    with _lock:
        if key not in _compiled or (_compiled[key].done() and _compiled[key].exception()):
            with settings.applied():
                _compiled[key] = _compilers.submit(compile_lowered, lower())
        _compiled.move_to_end(key)
        if len(_compiled) > MAX_COMPILED:
            _compiled.popitem(last=False)
        return _compiled[key]
