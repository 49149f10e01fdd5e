"""Placing blocks on a machine and driving them to their end: in parallel, and stopping cleanly."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import jax
import numpy as np

from depjax.base import compiler
from depjax.base.checks import warn
from depjax.base.progress import progress_bar
from depjax.base.resources import available_memory, num_cores
from depjax.sweeps.blocks import Block, Progress, advance, block_size, cut, padded
from depjax.sweeps.compile import compile_block
from depjax.sweeps.program import Program
from depjax.sweeps.reference import References
from depjax.sweeps.result import Node
from depjax.sweeps.saved.output import Output
from depjax.sweeps.saved.plan import Plan, Task
from depjax.sweeps.saved.record import Record
from depjax.sweeps.trace import Name

SAVE_SECONDS = 2.0
"""The least time between two saves of a block. Saving never takes over a twentieth of the run."""
WAKE_SECONDS = 0.1
"""Ctrl-C may reach any thread, and Python raises it only once the main thread wakes."""


class Machine(Protocol):
    """Where blocks run: `LocalMachine`, or `cluster.Cluster`."""

    description: str
    on_cpu: bool
    workers: int
    block_memory: int
    """The bytes that one block may take."""
    turn_seconds: float
    """How long a block runs before it is asked whether to stop or to save."""

    def place(self, position: int) -> int:
        """The number of the device for the block at this position in the list."""

    def prepare(self, block: Block, place: int) -> None:
        """Start on whatever a block needs before it can run, such as compiling."""

    def advance(self, block: Block, progress: Progress, place: int, seconds: float) -> Progress:
        """Run a block for about so long, and for at least one call."""

    def interrupt(self) -> None:
        """Make every `advance` return soon."""


class LocalMachine:
    """Runs blocks in threads: one a core, since XLA gives a small loop only one, or one a GPU."""

    turn_seconds = 0.3

    def __init__(self, programs: list[Program], references: References) -> None:
        self._programs, self._references = programs, references
        chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
        is_device = isinstance(chosen, jax.Device)
        self._devices = [chosen] if is_device else jax.local_devices(backend=chosen)
        device = self._devices[0]
        self.on_cpu = compiler.is_cpu(device)
        self.workers = max(len(self._devices), num_cores() if self.on_cpu else 1)
        self.description = f"{len(self._devices)} × {device.device_kind}"
        if self.on_cpu:
            self.block_memory = min(2**30, available_memory() // (4 * self.workers))
        else:
            self.block_memory = (device.memory_stats() or {}).get("bytes_limit", 2**33) // 2

    def place(self, position: int) -> int:
        return position % len(self._devices)

    def prepare(self, block: Block, place: int) -> None:
        compile_block(self._programs[block.program], block.size, self._devices[place])

    def advance(self, block: Block, progress: Progress, place: int, seconds: float) -> Progress:
        program = self._programs[block.program]
        reference = self._references.of_cells(program, padded(block.cells, block.size))
        return advance(program, block, progress, reference, self._devices[place], seconds)

    def interrupt(self) -> None:
        """There is nothing to do, since `advance` returns within a moment anyway."""


class Runner:
    """Cuts a plan's tasks into blocks, and drives each block to its end.

    Making a runner starts to compile all programs, side by side and in the background.
    """

    def __init__(
        self, programs: list[Program], plan: Plan, machine: Machine, output: Output | None
    ) -> None:
        self._programs, self._machine, self._output = programs, machine, output
        self.tasks: dict[Block, Task] = {}
        for task in plan.tasks:
            self.tasks |= dict.fromkeys(self._blocks_of(task), task)
        self._places = {block: machine.place(i) for i, block in enumerate(self.tasks)}
        self._halt, self._lock = threading.Event(), threading.Lock()
        self._begun: dict[Block, Progress] = {}
        self._has_projected = False
        firsts: dict[tuple[int, tuple[int, ...], int], Block] = {}
        for block, task in self.tasks.items():
            if task.action != "keep":
                firsts.setdefault((block.program, block.size, self._places[block]), block)
        self._firsts = list(firsts.values())
        for block in self._firsts:
            machine.prepare(block, self._places[block])

    def _blocks_of(self, task: Task) -> list[Block]:
        if task.piece is None:
            room = self._machine.workers, self._machine.block_memory, self._machine.on_cpu
            size = block_size(self._programs[task.program], task.cells, *room)
        elif task.piece.file:
            size = task.piece.size if task.is_whole_block else tuple(map(len, task.cells))
        else:  # the earlier result holds these cells
            return []
        return cut(task.program, task.cells, size)

    def run(self, record: Record, nodes: Mapping[str, Node], label: str, show: bool | None) -> None:
        """Finish every block, and enter its readings in its method's node.

        One block of each shape is started first, so that a bad start shows before anything is
        saved.
        """
        experiment, workers = self._programs[0].experiment, self._machine.workers

        def start(block: Block) -> None:
            self._begun[block] = self._start(block)

        def finish(block: Block) -> None:
            progress = self._begun.pop(block) if block in self._begun else self._start(block)
            progress = self._drive(block, progress, count)
            if progress.is_finished:
                grid, rows = record.grids[block.program], len(experiment.checkpoints)
                reports = {name: array[-rows:] for name, array in progress.reports.items()}
                floors = self._exact_floors(block) | progress.floors
                with self._lock:
                    nodes[grid.method].add(grid, block.cells, reports, floors)

        total = sum(block.num_cells for block in self.tasks) * experiment.checkpoints[-1]
        with progress_bar(label, total, show if self._firsts else False) as count:
            self._in_parallel(start, self._firsts, workers)
            self._in_parallel(finish, self.tasks, 1 if experiment.timed else workers)
        if self._has_projected:
            warn("the problem's init gave starts outside the set; they were projected onto it")

    def _exact_floors(self, block: Block) -> dict[str, np.ndarray]:
        """A floor of 0 for each measure that has a floor under another stream of an axis."""
        label, zeros = self._programs[block.program].label, {}
        for program in self._programs:
            if program.label == label:
                for name, floor in program.shapes["floors"].items():
                    zeros[name] = np.zeros((1,) * len(block.size) + floor.shape)
        return zeros

    def _start(self, block: Block) -> Progress:
        program, task = self._programs[block.program], self.tasks[block]
        cell = program.cell
        progress = self._output.load(program, block, task) if self._output else Progress()
        if progress.samples < 0:
            progress = self._machine.advance(block, progress, self._places[block], seconds=0)
        if progress.samples < 0:  # it was interrupted
            return progress
        if progress.start_was_outside and cell.problem.has_fixed_start:
            raise ValueError(
                f"the problem's init lies outside its {type(cell.problem.regularizer).__name__}; "
                "start inside the set, for instance at regularizer.project(init)"
            )
        self._has_projected |= progress.start_was_outside
        for name, rule in cell.measures.items():
            doubts = progress.reports[str(Name("readings", name, 1))][0]
            if np.all(doubts > 0):
                raise ValueError(f"measure {name!r}: {rule.explain(float(doubts.max()))}")
        return progress

    def _drive(self, block: Block, progress: Progress, count: Callable[[float], None]) -> Progress:
        program, place = self._programs[block.program], self._places[block]
        end = program.stops[-1].samples
        counted, due = 0, time.monotonic() + SAVE_SECONDS
        while True:
            done = min(max(progress.samples, 0), end)
            count((done - counted) * block.num_cells)
            counted, now = done, time.monotonic()
            is_over = progress.is_finished or self._halt.is_set()
            if self._output and (is_over or now >= due):
                self._output.save(program, block, self.tasks[block], progress)
                due = time.monotonic() + max(SAVE_SECONDS, 20 * (time.monotonic() - now))
            if is_over:
                return progress
            progress = self._machine.advance(block, progress, place, self._machine.turn_seconds)

    def _in_parallel(
        self, work: Callable[[Block], None], blocks: Iterable[Block], workers: int
    ) -> None:
        """On an error or Ctrl-C, let the running blocks save, and drop those that wait."""
        pool = concurrent.futures.ThreadPoolExecutor(workers)
        try:
            pending = {pool.submit(work, block) for block in blocks}
            while pending:
                done, pending = concurrent.futures.wait(
                    pending, WAKE_SECONDS, concurrent.futures.FIRST_EXCEPTION
                )
                for future in done:
                    future.result()
        except BaseException:
            self._halt.set()
            self._machine.interrupt()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
