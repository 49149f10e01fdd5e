"""A program's traces as compiled calls over a block of cells, tuned to the kind of device."""

import collections
import concurrent.futures
import functools
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depjax.base import compiler, trees
from depjax.base.checksums import digest
from depjax.base.resources import collector_paused, is_short_of_maps
from depjax.base.tracing import equations, size_in_bytes, widest, work
from depjax.loop.rounding import judging, keeping_remainders
from depjax.streams import sampling
from depjax.sweeps.experiment import Settings
from depjax.sweeps.fingerprint import unseen
from depjax.sweeps.layout import (
    SMALL_STATE,
    Function,
    Layout,
    Slots,
    Values,
    is_elementwise,
    layout_of_steps,
)
from depjax.sweeps.program import CHUNK, RUN, SPAN, Program
from depjax.sweeps.reversing import with_rows_last
from depjax.sweeps.rewrites import with_quick_forms, with_safe_quotients, with_sums
from depjax.sweeps.trace import Dims, Name, Slot, Trace, fitted

LARGE_STATE = 2**20
"""The bytes in one cell from which a step gains by XLA's threads."""
HEAVY_READ = 10**5
"""The operations of one cell's measures from which they repay a thorough compilation."""
READ_BYTES = 2**18
"""The widest array of the measures, over the cells that are measured side by side."""
PAGE_BYTES, PAGE_CHUNKS = 2**19, 2**10
"""A block draws its noise a page at a time. A page has at most so many bytes and chunks."""
MAX_COMPILED, FEW_COMPILED = 1024, 48
"""How many compiled calls a process keeps: at most, and when it is short of memory maps."""

Options = compiler.Options

_CURVED = {"erf_inv", "exp", "log", "log1p"}


class Call(NamedTuple):
    """A function of a block's arrays, and all that decides the code that it is compiled to.

    An array of the group "row" is a page of noise. It has the steps as its first axis.
    """

    function: Callable[[Layout, Values], dict[Name, Array]]
    inputs: Slots
    outputs: Slots
    fingerprint: str
    options: Options
    """XLA's options, for a CPU."""
    passed_on: Mapping[Name, Name] = {}
    """Further outputs, which are merely one of the inputs."""
    noise: "Call | None" = None
    """The call that draws the pages of noise that this one reads."""

    def compile(self, layout: Layout, device: jax.Device, settings: Settings) -> Function:
        """The call for a block with this layout. It compiles in the background, and only once."""
        slots = [*self.inputs.values(), *self.outputs.values()]
        key = digest(self.fingerprint, layout.description(slots), self.options)
        inputs, outputs, passed_on = self.inputs, self.outputs, self.passed_on
        future: concurrent.futures.Future[compiler.Arrays] = concurrent.futures.Future()
        if not outputs:
            future.set_result(lambda *arrays: [])
        elif settings.debug_nans or settings.debug_infs:  # only `jit` itself says where they arise
            future.set_result(jax.jit(functools.partial(self._of_arrays, layout)))
        else:
            lower = functools.partial(self._lower, layout, device)
            future = _compile_once((key, device, settings), lower, settings)

        def run(values: Values) -> dict[Name, Array]:  # it must not keep the program alive
            results = future.result()(*(values[name] for name in inputs))
            passed = {name: values[source] for name, source in passed_on.items()}
            return passed | dict(zip(outputs, results, strict=True))

        if self.noise is None:
            return run
        draw = self.noise.compile(Layout(layout.sizes), device, settings)
        return functools.partial(_page_by_page, run, draw, _page_length(self.inputs, layout))

    def _of_arrays(self, layout: Layout, *arrays: Array) -> list[Array]:
        results = self.function(layout, dict(zip(self.inputs, arrays, strict=True)))
        return [results[name] for name in self.outputs]

    def _lower(self, layout: Layout, device: jax.Device) -> compiler.Lowered:
        block = functools.partial(self._of_arrays, layout)
        place, shapes = jax.device_put(0, device).sharding, []
        for name, slot in self.inputs.items():
            page = [_page_length(self.inputs, layout)] if name.group == "row" else []
            shape = (*page, *slot.shape(layout.sizes))
            shapes.append(jax.ShapeDtypeStruct(shape, slot.model.dtype, sharding=place))
        options = compiler.supported(self.options | layout.options, device.platform)
        return compiler.lower(layout.arranged(block), shapes, place, options)


def _page_length(slots: Slots, layout: Layout) -> int:
    """The steps that one page of noise serves."""
    rows = [slot for name, slot in slots.items() if name.group == "row"]
    row_bytes = sum(size_in_bytes(slot.in_block(layout.sizes)) for slot in rows)
    chunks = PAGE_BYTES // max(sampling.CHUNK * row_bytes, 1)
    return sampling.CHUNK * min(max(chunks, 1), PAGE_CHUNKS)


def _page_by_page(run: Function, draw: Function, length: int, values: Values) -> dict[Name, Array]:
    """Take the steps of `SPAN`. A page starts with the chunk in which its first step lies."""
    first, last = np.asarray(values[SPAN]).tolist()
    results: dict[Name, Array] = {}
    while True:
        end = min(last, first - first % sampling.CHUNK + length)
        given = {**values, **results, SPAN: np.array([first, end], np.int32)}
        results, first = run(given | draw(given)), end
        if first >= last:
            return results


@collector_paused()
def compile_block(
    program: Program, sizes: tuple[int, ...], device: jax.Device, keeps_remainders: bool = False
) -> dict[str, Function]:
    """Start to compile every call that a block makes, side by side."""
    on_cpu, settings = compiler.is_cpu(device), program.experiment.settings
    with _lock:
        blocks = _blocks.setdefault(program, {})
        if (sizes, device, keeps_remainders) in blocks:
            return blocks[sizes, device, keeps_remainders]
        compiled = {}
        for name, call in _calls_of(program, on_cpu, keeps_remainders).items():
            layout = Layout(sizes)
            if on_cpu and name == "steps":
                layout = layout_of_steps(program, sizes)
            elif on_cpu and _is_heavy(program, name):
                layout = Layout(sizes, together=_cells_in_cache(program, name))
            compiled[name] = call.compile(layout, device, settings)
        blocks[sizes, device, keeps_remainders] = compiled
        return compiled


def _calls_of(program: Program, on_cpu: bool, keeps_remainders: bool) -> dict[str, Call]:
    """A block's calls, with those first that take longest to compile."""
    step, options = program.traces["step"].only(program.moving), _options(program)
    noise = _noise(program, step)
    remainders = program.remainders if keeps_remainders else {}
    calls = {"read": call_of(program, "read", on_cpu)}
    calls["steps"] = _loop(program, step, noise, on_cpu, remainders)
    if program.experiment.timed:
        own = step.only([name for name in program.moving if name.group in RUN])
        calls["clocked"] = _loop(program, own, _noise(program, own), on_cpu, {})
    for stage in ("floors", "begin", "points", "prepare"):
        if stage in program.traces:
            calls[stage] = call_of(program, stage, on_cpu)
    if program.remainders and not step.closed.effects:  # judging would call the host once more
        calls["judge"] = _judge(program, step, noise, options | compiler.SELDOM_RUN)
    return calls


def _options(program: Program) -> Options:
    """XLA's options for a program's steps."""
    options = dict(compiler.ONE_THREAD if program.state_bytes < LARGE_STATE else {})
    # A state of many short vectors, as agents keep, gains as little by library calls as one does.
    if sum(map(size_in_bytes, jax.tree.leaves(program.shapes["params"]))) < SMALL_STATE:
        options |= compiler.SMALL_ARRAYS
    if not is_elementwise(program):
        options |= compiler.WIDE_VECTORS
    return options


def _is_heavy(program: Program, stage: str) -> bool:
    """Whether a stage takes measures over a large table."""
    if stage not in ("read", "floors") or stage not in program.traces:
        return False
    return work(program.traces[stage].closed.jaxpr) > HEAVY_READ


def _cells_in_cache(program: Program, stage: str) -> int:
    traced = program.traces[stage]
    varies = [Dims([0] if program.slots[name].dims else []) for name in traced.inputs]
    return READ_BYTES // max(widest(traced.closed.jaxpr, varies, Dims([0])), 1)


def call_of(program: Program, stage: str, on_cpu: bool) -> Call:
    """The call that runs one of a program's traces once."""
    slots, traced = program.slots, program.traces[stage]
    is_heavy = on_cpu and _is_heavy(program, stage)
    options = _options(program) | (compiler.LARGE_TABLE if is_heavy else compiler.SELDOM_RUN)
    passed = {new: old for new, old in traced.passed_on.items() if slots[new] == slots[old]}
    traced = traced.only([name for name in traced.outputs if name not in passed])
    inputs = {name: slots[name] for name in traced.inputs}
    outputs = {name: slots[name] for name in traced.outputs}
    # The start is widened to the dtypes of the carry, and read back in those it was traced in.
    models = dict(zip(traced.inputs, traced.closed.in_avals, strict=True))

    def cell(values: Values) -> dict[Name, Array]:
        given = {name: fitted(values[name], model) for name, model in models.items()}
        quick = traced.changed(with_quick_forms)
        if is_heavy and program.experiment.settings.may_rearrange:
            quick = quick.changed(with_rows_last)
        return quick.changed(with_safe_quotients)(given)

    def function(layout: Layout, values: Values) -> dict[Name, Array]:
        return layout.over_cells(cell, inputs, outputs)(values)

    return Call(function, inputs, outputs, _fingerprint(program, traced, inputs), options, passed)


def _noise(program: Program, step: Trace) -> Call:
    """The call that draws a page of noise: the chunks in which the steps of `SPAN` lie."""
    outputs = {name: program.slots[name] for name in step.inputs if name.group == "row"}
    traced = program.traces["noise"].only([name._replace(group="noise") for name in outputs])
    given = {name: program.slots[name] for name in traced.inputs}
    chunks = {
        name._replace(group="noise"): slot.with_rows(sampling.CHUNK)
        for name, slot in outputs.items()
    }

    def function(layout: Layout, values: Values) -> dict[Name, Array]:
        first, last = values[SPAN][0] // sampling.CHUNK, -(-values[SPAN][1] // sampling.CHUNK)

        def add_chunk(chunk: Array, pages: dict[Name, Array]) -> dict[Name, Array]:
            drawn = layout.over_cells(traced, given, chunks)({**values, CHUNK: chunk})
            start, filled = (chunk - first) * sampling.CHUNK, {}
            for name, slot in outputs.items():
                rows = drawn[name._replace(group="noise")]
                rows = jnp.moveaxis(rows, len(slot.leading(layout.sizes)), 0)
                filled[name] = jax.lax.dynamic_update_slice_in_dim(pages[name], rows, start, 0)
            return filled

        length = _page_length(outputs, layout)
        empty = {
            name: jnp.zeros((length, *slot.shape(layout.sizes)), slot.model.dtype)
            for name, slot in outputs.items()
        }
        return jax.lax.fori_loop(first, last, add_chunk, empty)

    inputs = {SPAN: program.slots[SPAN]} | {k: slot for k, slot in given.items() if k != CHUNK}
    fingerprint = digest("noise", _fingerprint(program, traced, given))
    options = compiler.ONE_THREAD | compiler.LARGE_TABLE
    if not any(equation.primitive.name in _CURVED for equation in program.operations["noise"]):
        options |= compiler.SELDOM_RUN  # for integers and uniforms, this code is also the fastest
    return Call(function, inputs, outputs, fingerprint, options)


def _loop(
    program: Program, step: Trace, noise: Call, on_cpu: bool, remainders: Mapping[Name, Name]
) -> Call:
    """The call that takes the steps first ≤ t < last, which the array `SPAN` holds."""
    sums, added, rows = list(remainders), list(remainders.values()), list(noise.outputs)
    outputs = {name: program.slots[name] for name in [*step.outputs, *added]}
    given = outputs | {name: program.slots[name] for name in step.inputs}

    def rewritten() -> Trace:
        """Saved work is matched by the step as it was traced, not as it is rewritten here."""
        traced = step
        if sums:
            closed, _ = keeping_remainders(step.closed, step.positions(sums))
            traced = Trace(closed, step.inputs + added, dict.fromkeys(step.outputs + added, True))
        if on_cpu and not is_elementwise(program):
            traced = traced.changed(with_sums)
        return traced.changed(with_quick_forms)

    def function(layout: Layout, values: Values) -> dict[Name, Array]:
        block_step = layout.over_lanes(rewritten(), given, outputs)
        packed = layout.pack({name: values[name] for name in given if name not in rows}, given)

        def one(row: Values, carry: Values) -> dict[Name, Array]:
            return block_step({**packed, **carry, **layout.pack(row, given)})

        first, last = values[SPAN] - values[SPAN][0] // sampling.CHUNK * sampling.CHUNK
        loop = sampling.over_rows if on_cpu else sampling.over_whole_chunks
        page, carry = {k: values[k] for k in rows}, {k: packed[k] for k in outputs}
        return layout.unpack(loop(one, page, carry, first, last), outputs)

    inputs, compensated = {SPAN: program.slots[SPAN]} | given, step.positions(sums)
    fingerprint = digest(on_cpu, compensated, _fingerprint(program, step, inputs))
    return Call(function, inputs, outputs, fingerprint, _options(program), noise=noise)


def _judge(program: Program, step: Trace, noise: Call, options: Options) -> Call:
    """The call that tells what rounding would take from the first step of `SPAN`."""
    sums, verdict = list(program.remainders), jax.ShapeDtypeStruct((), jnp.int32)
    outputs = {Name("verdict", str(name)): Slot(verdict, program.slots[name].dims) for name in sums}
    given = {name: program.slots[name] for name in step.inputs}

    def function(layout: Layout, values: Values) -> dict[Name, Array]:
        closed, _ = judging(step.closed, step.positions(sums))
        judge = Trace(closed, step.inputs, dict.fromkeys(outputs, True))
        page = {name: values[name] for name in noise.outputs}
        row = trees.row(page, values[SPAN][0] % sampling.CHUNK)
        return layout.over_cells(judge, given, outputs)({**values, **row})

    inputs = {SPAN: program.slots[SPAN]} | given
    fingerprint = digest("judge", _fingerprint(program, step, inputs))
    return Call(function, inputs, outputs, fingerprint, options, noise=noise)


def _fingerprint(program: Program, traced: Trace, inputs: Iterable[Name]) -> str:
    """The fingerprint of a call's code, in which the inputs count by their position."""
    jaxpr = traced.closed.jaxpr
    if jaxpr.effects or (program.unseen and unseen(equations(jaxpr))):
        return uuid.uuid4().hex  # it calls this very sweep's Python, so it is never shared
    known = {name: f"input {position}" for position, name in enumerate(inputs)}
    return digest(list(traced.fingerprints(program.hasher, known).values()))


_lock = threading.RLock()
_blocks: weakref.WeakKeyDictionary[Program, dict[object, dict[str, Function]]]
_blocks = weakref.WeakKeyDictionary()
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
            is_short = len(_compiled) >= FEW_COMPILED and is_short_of_maps()
            while len(_compiled) >= (FEW_COMPILED if is_short else MAX_COMPILED):
                _compiled.popitem(last=False)
            with settings.applied():
                _compiled[key] = _compilers.submit(compile_lowered, lower())
        _compiled.move_to_end(key)
        return _compiled[key]
