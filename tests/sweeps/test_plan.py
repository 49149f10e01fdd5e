"""Deciding what to keep is a pure function, so it is tested without running any sweep."""

import dataclasses
import itertools

import numpy as np
import pytest

from depjax.sweeps.saved.plan import is_saved_anew, make_plan
from depjax.sweeps.saved.record import Piece, Record


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A made-up experiment. Each method has a version of its code, and all share an axis c."""

    methods: tuple = (("a", 1),)
    values: tuple = ("1", "2")
    measures: tuple = ("f",)
    seeds: int = 2
    samples: int = 100
    m: str = "4"
    seed: int = 0
    checkpoints: tuple | None = None
    unseen: tuple = ()
    reads_horizon: bool = False
    version: int = 3

    def record(self):
        axis = {"axis": "c", "labels": list(self.values), "values": list(self.values)}
        identity = {
            "problem": {"use": "P"},
            "stream": {"use": "S", "m": self.m},
            "methods": {name: {"use": {"code": "M"}, "c": axis} for name, _ in self.methods},
            "order of methods": [name for name, _ in self.methods],
            "order of axes": [["c"]] * len(self.methods),
            "measures": {name: {"use": name} for name in self.measures},
            "checkpoints": self.checkpoints and list(self.checkpoints),
            "seed": self.seed,
            "timed": False,
        }
        identity |= {"precision": "float32", "matmul_precision": None}
        traces = {
            name: [
                {
                    "at": {},
                    "problem": "",
                    "stream": self.m,
                    "run": f"{code} {self.m}",
                    "measures": dict.fromkeys(self.measures, ""),
                    "whole": f"{code} {self.m} {self.measures}",
                    "values": {"method": [{value: value for value in self.values}]},
                    "unseen": list(self.unseen),
                    "axes": ["c"],
                    "reads_horizon": self.reads_horizon,
                }
            ]
            for name, code in self.methods
        }
        fingerprints = {"methods": traces, "lengthens": True} if self.version > 1 else None
        return Record(self.seeds, self.samples, identity, fingerprints)


def block(record, method, cells, samples, is_unfinished):
    stops = [0, *(n for n in record.checkpoints if n <= samples)]
    size = tuple(map(len, cells))
    return Piece(record, method, samples, stops, "file", {}, cells, size, is_unfinished)


def result(record):
    return [Piece(record, k, record.samples, record.checkpoints) for k in record.methods]


def saved(kind, sweep):
    record, cells = sweep.record(), [list(range(sweep.seeds)), list(sweep.values)]
    done = sweep.samples // 2 if kind == "interrupted" else sweep.samples
    blocks = [block(record, k, cells, done, kind == "interrupted") for k in record.methods]
    whole = result(record)
    return {"finished": whole + blocks, "result only": whole}.get(kind, blocks)


def outcome(plan):
    if plan.refusals:
        return "refuse"
    counts = {}
    for task in plan.tasks:
        counts[task.action] = counts.get(task.action, 0) + np.prod(list(map(len, task.cells)))
    return ", ".join([*(f"{k} {n}" for k, n in counts.items()), f"delete {len(plan.obsolete)}"])


EDITED, TWO = {"methods": (("a", 2),)}, {"methods": (("a", 1), ("b", 1))}


@pytest.mark.parametrize(
    ("kind", "old", "new", "flag", "expected"),
    [
        ("finished", {}, {}, "", "keep 4, delete 0"),
        ("finished", {}, {"samples": 200}, "", "extend 4, delete 1"),
        ("finished", {}, {"seeds": 3}, "", "keep 4, compute 2, delete 0"),
        ("finished", {}, {"values": ("2", "3", "1")}, "", "keep 4, compute 2, delete 0"),
        ("finished", {}, TWO, "", "keep 4, compute 4, delete 0"),
        ("finished", {}, {"measures": ("f", "g")}, "", "compute 4, delete 1"),
        ("finished", {}, {"checkpoints": (7, 100)}, "", "refuse"),
        ("finished", {"checkpoints": (100,)}, {}, "", "compute 4, delete 1"),
        ("finished", {}, {"seeds": 1}, "", "refuse"),
        ("finished", {}, {"seeds": 1}, "update", "keep 2, delete 0"),
        ("finished", {}, {"samples": 50}, "", "refuse"),
        ("finished", {}, {"samples": 50}, "update", "keep 4, delete 0"),
        ("finished", {}, {"samples": 60}, "update", "compute 4, delete 1"),
        ("finished", TWO, {}, "", "refuse"),
        ("finished", TWO, {}, "update", "keep 4, delete 1"),
        ("finished", {}, EDITED, "", "refuse"),
        ("finished", {}, EDITED, "update", "compute 4, delete 1"),
        ("finished", {}, EDITED | {"samples": 200}, "trust", "extend 4, delete 1"),
        ("finished", {}, EDITED | {"measures": ("f", "g")}, "trust", "refuse"),
        ("finished", {}, {"m": "5"}, "trust", "refuse"),
        ("finished", {}, {"seed": 1}, "trust", "refuse"),
        ("finished", {}, {}, "force", "compute 4, delete 1"),
        ("finished", {"version": 1}, {}, "", "refuse"),
        ("finished", {"version": 1}, {"samples": 200}, "trust", "extend 4, delete 1"),
        ("finished", {"unseen": ("f",)}, {"unseen": ("f",)}, "", "refuse"),
        ("finished", {}, {"samples": 200, "reads_horizon": True}, "", "compute 4, delete 1"),
        ("interrupted", {}, {}, "", "extend 4, delete 1"),
        ("interrupted", {}, {}, "force", "extend 4, delete 1"),
        ("interrupted", {}, {"samples": 200}, "force", "compute 4, delete 1"),
        ("interrupted", {}, {"measures": ("f", "g")}, "", "refuse"),
        ("interrupted", {}, {"measures": ("f", "g")}, "update", "compute 4, delete 1"),
        ("interrupted", {}, EDITED, "", "refuse"),
        ("interrupted", {}, {"seeds": 1}, "", "extend 2, delete 0"),
        ("interrupted", {"samples": 10**9}, {"samples": 1000}, "", "keep 4, delete 0"),
        ("interrupted", {"samples": 10**9}, {"samples": 2000}, "", "compute 4, delete 0"),
        ("blocks only", {}, {}, "", "keep 4, delete 0"),
        ("blocks only", {}, {"seeds": 1}, "", "keep 2, delete 0"),
        ("blocks only", {}, EDITED, "", "compute 4, delete 0"),
        ("result only", {}, {"seeds": 3}, "", "keep 4, compute 2, delete 0"),
        ("result only", {}, {"samples": 200}, "", "compute 4, delete 0"),
    ],
)
def test_the_table_of_decisions(kind, old, new, flag, expected):
    flags = {flag: True} if flag else {}
    assert outcome(make_plan(Sweep(**new).record(), saved(kind, Sweep(**old)), **flags)) == expected


def edit(sweep, rng):
    def some(items):
        return tuple(str(x) for x in rng.permutation(items)[: rng.integers(1, len(items) + 1)])

    changes = [
        {},
        {},
        {"seeds": int(rng.integers(1, 5))},
        {"samples": int(rng.choice([50, 60, 100, 200, 10**6]))},
        {"values": some(["1", "2", "3"])},
        {"measures": tuple(sorted(some(["f", "g"])))},
        {"methods": tuple((name, int(rng.integers(1, 3))) for name in some(["a", "b"]))},
    ]
    return dataclasses.replace(sweep, **changes[rng.integers(len(changes))])


def runs(piece, sweep):
    """The model's view of a piece: which runs it holds, each named by all that decides it."""
    cells = piece.cells or [range(sweep.seeds), sweep.values]
    code = dict(sweep.methods)[piece.method]
    return {(piece.method, code, sweep.measures, *cell) for cell in itertools.product(*cells)}


@pytest.mark.parametrize("seed", range(60))
def test_edits_kills_and_reruns_lose_nothing_mix_nothing_and_repeat_nothing(seed):
    rng, sweep, disk = np.random.default_rng(seed), Sweep(), {}  # from a piece to its sweep
    for _ in range(25):
        if rng.random() < 0.1:  # the user deletes the result
            disk = {piece: its for piece, its in disk.items() if piece.file}
        sweep, update = edit(sweep, rng), bool(rng.random() < 0.4)
        record = sweep.record()
        plan = make_plan(record, list(disk), update=update)
        assert not (update and plan.refusals)
        if plan.refusals:
            continue

        def start_of(run, sweep=sweep, disk=disk):
            """The most samples that saved work can spare this run."""
            spared = [0]
            for piece, its in disk.items():
                goes_on = piece.file and piece.samples < sweep.samples
                has_all = sweep.samples in piece.stops and (
                    piece.file or its.samples == sweep.samples
                )
                if run in runs(piece, its) and (goes_on or has_all):
                    spared.append(min(piece.samples, sweep.samples))
            return max(spared)

        is_killed, seen, written = rng.random() < 0.35, [], {}
        for task in plan.tasks:
            grid = record.grids[task.program]
            cells = [[keys[i] for i in x] for keys, x in zip(grid.keys, task.cells, strict=True)]
            begun = min(task.piece.samples, sweep.samples) if task.piece else 0
            done = int(rng.integers(begun, sweep.samples + 1)) if is_killed else sweep.samples
            new = block(record, grid.method, cells, done, is_killed)
            seen += runs(new, sweep)
            assert {start_of(run) for run in runs(new, sweep)} == {begun}
            if task.piece:
                assert runs(new, sweep) <= runs(task.piece, disk[task.piece])
            if is_saved_anew(task, record):
                written[new] = sweep
        assert sorted(seen) == sorted(set().union(*(runs(x, sweep) for x in result(record))))

        before, disk = disk, disk | written
        if is_killed:
            continue
        disk = dict.fromkeys(result(record), sweep) | {
            dataclasses.replace(piece, is_unfinished=False): its
            for piece, its in disk.items()
            if piece.file and piece not in plan.obsolete
        }
        assert {task.action for task in make_plan(record, list(disk)).tasks} == {"keep"}
        if update:
            continue
        for piece, its in before.items():
            for method, code, measures, *cell in runs(piece, its):
                assert any(
                    (method, code, theirs.measures, *cell) in runs(other, theirs)
                    and set(measures) <= set(theirs.measures)
                    and other.samples >= piece.samples
                    and (other.file or not piece.file)
                    for other, theirs in disk.items()
                ), "without a flag, all earlier work is still there, or is replaced by more"
