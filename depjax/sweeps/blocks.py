"""Cutting a program's grid into blocks, and advancing a block in short calls.

Between two calls a block can be saved or interrupted.
"""

import bisect
import dataclasses
import itertools
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jaxtyping import Array, PyTree

from depjax.base.tracing import size_in_bytes
from depjax.loop.cell import Stop
from depjax.loop.watching import Watch
from depjax.sweeps.compile import compile_block
from depjax.sweeps.program import OUTSIDE, SPAN, STOP, Box, Program
from depjax.sweeps.trace import Name

CACHE_BYTES = 2**18
"""On a CPU, a block's state should stay in one core's cache."""
CALL_SECONDS = 0.2
"""A call into the compiled program cannot be interrupted, so each aims to last this long."""
REPEATS, REPEAT_SECONDS = 3, 0.005
"""A timed call that is over sooner than this is repeated, and the quickest counts."""
SECONDS = Name("seconds")


class Block(NamedTuple):
    """The cells of program number `program` that have these positions along each dimension.

    Each dimension is padded to `size` by repeating its last cell, so that the blocks of a program
    share their compiled calls.
    """

    program: int
    cells: tuple[tuple[int, ...], ...]
    size: tuple[int, ...]

    @property
    def num_cells(self) -> int:
        """The cells that count, without the padding."""
        return math.prod(map(len, self.cells))


@dataclasses.dataclass
class Progress:
    """How far a block has come: enough to go on in another process."""

    samples: int = -1
    """The samples consumed, or −1 before the start."""
    carry: dict[Name, Array | np.ndarray] = dataclasses.field(default_factory=dict)
    reports: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """What was read, with a row for each of the experiment's `readings`. Rows to come are 0."""
    floors: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    is_finished: bool = False
    start_was_outside: bool = False
    seconds: float = 0.0
    """In a timed run, the clock."""
    steps_per_call: int = 64
    watch: Watch = dataclasses.field(default_factory=Watch)
    """Whether float32 is losing the steps. From then on, the carry has remainders too."""


def padded(box: Box, size: Sequence[int]) -> list[list[int]]:
    """The positions of a box, with the last one along each dimension repeated up to `size`."""
    return [[*x, *[x[-1]] * (n - len(x))] for x, n in zip(box, size, strict=True)]


def block_size(
    program: Program, box: Box, workers: int, memory: int, on_cpu: bool
) -> tuple[int, ...]:
    """The lengths of the blocks for a box, given the workers and the memory that a block may take.

    Seeds are split first, since they share nothing, and then the stream's axis. A method's own
    axes are split only when that cannot be helped, since its cells share one run of the stream.
    """
    lengths = list(map(len, box))
    if program.experiment.timed:
        return (1,) * len(lengths)
    cells = math.prod(lengths)
    wanted = max(workers, math.ceil(cells * _cell_bytes(program) / memory))
    if on_cpu:
        in_cache = math.ceil(cells * _touched_bytes(program) / CACHE_BYTES)
        wanted = max(wanted, min(lengths[0], in_cache))
    return _divide(lengths, workers * math.ceil(wanted / workers))


def cut(number: int, box: Box, size: tuple[int, ...]) -> list[Block]:
    """The blocks of this size that cover a box of program `number`."""
    pieces = [
        [tuple(along[i : i + n]) for i in range(0, len(along), n)]
        for along, n in zip(box, size, strict=True)
    ]
    return [Block(number, cells, size) for cells in itertools.product(*pieces)]


def _divide(lengths: list[int], pieces: int) -> tuple[int, ...]:
    """The lengths of a block when a box is cut into about so many, along its first axes first."""
    size = []
    for length in lengths:
        size.append(math.ceil(length / pieces))
        pieces = math.ceil(pieces / length)
    return tuple(size)


def _cell_bytes(program: Program) -> int:
    """An estimate of the memory that one cell needs."""
    sizes = [
        size_in_bytes(variable.aval)
        for name, operations in program.operations.items()
        if name != "reference"
        for equation in operations
        for variable in equation.outvars
    ]
    return 4 * (program.state_bytes + max(sizes, default=0))


def _touched_bytes(program: Program) -> int:
    """The size of one cell's state, without the tables of which a step writes only one row."""
    tables = set(map(_table_shape, program.operations["step"]))
    return sum(size_in_bytes(array) for array in program.state if array.shape not in tables)


def _table_shape(equation: JaxprEqn) -> tuple[int, ...] | None:
    if equation.primitive.name not in ("scatter", "dynamic_update_slice"):
        return None
    shape = getattr(equation.outvars[0].aval, "shape", ())
    return shape if len(shape) > 1 else None


def empty_reports(program: Program, size: Sequence[int]) -> dict[str, np.ndarray]:
    """Room for all that a block will read."""
    rows, reports = len(program.experiment.readings), {}
    for name in program.report:
        slot = program.slots[name]
        reports[str(name)] = np.zeros((rows, *slot.grid_shape(size)), slot.model.dtype)
    if program.experiment.timed:
        reports[str(SECONDS)] = np.zeros((rows, *size))
    return reports


def advance(
    program: Program,
    block: Block,
    progress: Progress,
    reference: dict[Name, np.ndarray],
    device: jax.Device,
    seconds: float,
) -> Progress:
    """Run a block for about `seconds`, or to its end. The result does not depend on the pauses."""
    deadline, end = time.monotonic() + seconds, program.stops[-1]
    with program.experiment.settings.applied():
        turn = _Turn(program, block, dataclasses.replace(progress), reference, device)
        while turn.progress.samples < end.samples:
            turn.move_on()
            if time.monotonic() >= deadline:
                break
        if turn.progress.samples >= end.samples:
            turn.finish(end)
        return turn.pause()


class _Turn:
    """A block's arrays on its device, from one pause to the next."""

    def __init__(
        self,
        program: Program,
        block: Block,
        progress: Progress,
        reference: dict[Name, np.ndarray],
        device: jax.Device,
    ) -> None:
        self._program, self._size, self.progress = program, block.size, progress
        self._device = device
        self._calls = compile_block(program, block.size, device, progress.watch.is_losing)
        self._values: dict[Name, PyTree] = program.inputs(padded(block.cells, block.size), device)
        self._values |= jax.device_put(progress.carry | reference, device)
        if progress.samples < 0:
            self._call("begin", "prepare")
            progress.start_was_outside = bool(np.asarray(self._values[OUTSIDE]).any())
            progress.reports = empty_reports(program, block.size)
        if program.experiment.timed:
            for name in ("steps", "clocked"):  # to warm them
                self._timed(name, 0, 1)

    def move_on(self) -> None:
        """Make one call towards the next stop, and take the measures if it gets there."""
        program, progress, batch = self._program, self.progress, self._program.batch_size
        ahead = bisect.bisect_right(program.stops, progress.samples, key=lambda stop: stop.samples)
        stop = program.stops[ahead]
        first = max(progress.samples, 0) // batch
        last = min(stop.samples // batch, first + progress.steps_per_call)
        if program.remainders and last > first:
            if progress.watch.is_due(first):
                self._judge(first)
            last = min(last, progress.watch.next_look(first))
        arrives = last == stop.samples // batch
        if last > first:
            took = self._take_steps(first, last)
            pace = max(1, int((last - first) * min(8, CALL_SECONDS / (took + 1e-9))))
            # A quick call that was cut short says little about the pace.
            if took < CALL_SECONDS:
                pace = max(pace, progress.steps_per_call)
            progress.steps_per_call = pace
        if arrives:
            self._read(stop)
        progress.samples = stop.samples if arrives else last * batch

    def finish(self, stop: Stop) -> None:
        """Find each measure's floor, if the law is not exact."""
        if "floors" in self._calls:
            self._stop_at(stop)
            self._call("points", "floors")
        self.progress.floors = {
            name.owner: np.asarray(self._values[name]).reshape(slot.grid_shape(self._size))
            for name, slot in self._program.slots.items()
            if name.group == "floors"
        }
        self.progress.is_finished = True

    def pause(self) -> Progress:
        """The progress, with the carry as it now is."""
        names = [*self._program.carry, *self._program.remainders.values()]
        self.progress.carry = {name: self._values[name] for name in names if name in self._values}
        return self.progress

    def _call(self, *names: str) -> None:
        for name in names:
            self._values |= self._calls[name](self._values)

    def _judge(self, step: int) -> None:
        """See what rounding would take from this step, and keep remainders if that is too much."""
        program, progress = self._program, self.progress
        sums = [self._values[name] for name in program.remainders]
        if "judge" in self._calls:
            self._values[SPAN] = np.array([step, step + 1], np.int32)
            verdicts = list(self._calls["judge"](self._values).values())
            progress.watch = progress.watch.after(step, verdicts, sums)
        else:
            progress.watch = Watch(is_losing=True)
        if progress.watch.is_losing:
            self._calls = compile_block(program, self._size, self._device, keeps_remainders=True)
            for name, array in zip(program.remainders.values(), sums, strict=True):
                self._values[name] = jax.device_put(np.zeros_like(array), self._device)

    def _timed(self, name: str, first: int, last: int) -> tuple[dict[Name, Array], float]:
        self._values[SPAN] = np.array([first, last], np.int32)
        began = time.perf_counter()
        moved = self._calls[name](self._values)
        for array in moved.values():
            array.block_until_ready()
        return moved, time.perf_counter() - began

    def _take_steps(self, first: int, last: int) -> float:
        """Take the steps first ≤ t < last, and return how long that took."""
        moved, seconds = self._timed("steps", first, last)
        if self._program.experiment.timed:
            # A call without steps costs what a pause adds: the dispatch, and noise drawn again.
            spent = self._clock(first, last) - self._clock(first, first)
            self.progress.seconds += max(spent, time.get_clock_info("perf_counter").resolution)
        self._values |= moved
        return seconds

    def _clock(self, first: int, last: int) -> float:
        """The time of the steps alone, with nothing that only measures need."""
        times = [self._timed("clocked", first, last)[1]]
        while len(times) < REPEATS and min(times) < REPEAT_SECONDS:
            times.append(self._timed("clocked", first, last)[1])
        return min(times)

    def _stop_at(self, stop: Stop) -> None:
        self._values[STOP] = np.array(stop, np.int32)
        for name in self._program.traces["read"].inputs:
            if name.group == "extra_samples":
                rule = self._program.cell.measures[name.owner]
                self._values[name] = np.int32(rule.extra_samples(stop.samples))

    def _read(self, stop: Stop) -> None:
        """Take the measures, and keep them if this stop is a checkpoint."""
        self._stop_at(stop)
        self._call("points", "read")
        readings, reports = self._program.experiment.readings, self.progress.reports
        row = bisect.bisect_left(readings, stop.samples)
        if readings[row] != stop.samples:
            return
        for name in self._program.report:
            rows = reports[str(name)]
            rows[row] = np.asarray(self._values[name]).reshape(rows.shape[1:])
        if self._program.experiment.timed:
            reports[str(SECONDS)][row] = self.progress.seconds
