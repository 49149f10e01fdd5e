"""The sweep, from its arguments to its result. `run_experiment` lists the steps."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from depjax.base import Axis, Horizon
from depjax.base.checks import counted, flag, warn
from depjax.base.files import check_outputs
from depjax.base.protocols import StreamLike
from depjax.base.store import Store
from depjax.problems import Problem
from depjax.sweeps.cluster import Cluster
from depjax.sweeps.experiment import Experiment, MeasureLike, MethodLike, make_experiment
from depjax.sweeps.outline import outline_of, relaxation_time
from depjax.sweeps.program import Program, is_argument
from depjax.sweeps.reference import References, not_mixed, summarise
from depjax.sweeps.result import (
    Node,
    build_tree,
    check_fits,
    check_names,
)
from depjax.sweeps.run import LocalMachine, Machine, Runner
from depjax.sweeps.saved.estimates import with_saved_estimates
from depjax.sweeps.saved.output import Output
from depjax.sweeps.saved.plan import Plan, make_plan
from depjax.sweeps.saved.record import Record
from depjax.sweeps.saved.signature import observe

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


def sweep(
    problem: Problem | Axis,
    stream: StreamLike | Axis,
    methods: Mapping[str, MethodLike],
    measures: Mapping[str, MeasureLike],
    *,
    seeds: int,
    samples: int,
    checkpoints: Sequence[int] | None = None,
    seed: int = 0,
    timed: bool = False,
    progress: bool | None = None,
    out: str | Path | None = None,
    update: bool = False,
    trust: bool = False,
    force: bool = False,
    client: Client | None = None,
) -> xr.DataTree:
    """Run each method for every seed and every combination of axis values:

        x_{t+1} ~ stream(· | past),   θ_{t+1} = method(θ_t, x_{t+1}),   t = 1, ..., samples.

    One seed gives all methods and constants the same start and the same noise, which depends on
    the seed and t alone. Each method is compiled once, also for new numbers and horizons.
    The run has the precision of the parameters: float32, or float64 under `jax.enable_x64()`.

    Args:
        problem: A `Problem`.
        stream: The source of the samples.
        methods: The methods, by label.
        measures: The measures, by name: functions of `(problem, law, params)` or output rules.
        seeds: The number of independent runs in each cell of the grid.
        samples: The horizon, at most 2·10⁹.
        checkpoints: The numbers of samples after which to measure; 0 is the start. By default
            they lie ten to a decade, and at the horizon.
        seed: The root of all random keys.
        timed: Run one cell at a time, and record its `seconds`, `updates`, `gradients` and any
            count of the method's own, from the start to each checkpoint.
        progress: Whether to show a bar. By default, one is shown in a terminal or a notebook.
        out: A netCDF file for the result. The run then saves as it goes, and a later call does
            only new work: it resumes, or adds methods, values of an axis, `seeds` or `samples`.
            A call that changes or removes something is refused.
        update: Accept a change, and recompute the methods that it touches.
        trust: Go on from saved work whose trace differs or cannot be compared, as after an upgrade
            of JAX. The result records this in its attribute `trusted`.
        force: Discard the work in `out`, even if it belongs to another experiment.
        client: A `dask.distributed.Client`, whose workers do the work.

    Returns:
        A tree with one node for each method. Each measure has the dimensions `seed`, the axes and
        `samples`. Once a run has diverged its measures read +inf, or −inf if they are maximised,
        and the variable `diverged` flags the run.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.QuarticBox()
        >>> stream = dj.Refresh(problem.states, dj.Axis("m", [1, 16]))
        >>> psgd = dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(dj.Axis("c", [0.1, 0.3, 1.0])))
        >>> result = dj.sweep(problem, stream, {"psgd": psgd}, {"f": dj.Objective()},
        ...                   seeds=4, samples=1000)
        >>> dict(result["psgd"]["f"].sizes)
        {'seed': 4, 'm': 2, 'c': 3, 'samples': 28}
    """
    experiment = make_experiment(
        problem, stream, methods, measures, seeds, samples, checkpoints, seed, timed
    )
    return run_experiment(
        experiment,
        progress=progress,
        out=out,
        update=update,
        trust=trust,
        force=force,
        client=client,
    )


def run_experiment(
    experiment: Experiment,
    *,
    progress: bool | None,
    out: str | Path | None,
    update: bool,
    trust: bool,
    force: bool,
    client: Client | None,
    label: str = "sweep",
    origin: Mapping[str, str] | None = None,
) -> xr.DataTree:
    """Run a checked experiment. `origin` holds the attributes that say where it came from."""
    flags = {"update": update, "trust": trust, "force": force}
    flags = {name: flag(name, value) for name, value in flags.items()}
    origin = origin or {}
    check_fits(experiment)
    if out is not None:
        check_outputs([Path(out)], own=[Path(out)])
        if not (update or force):
            experiment = with_saved_estimates(experiment, Path(out))

    # 1. Trace the user's code, and lay out the result.
    programs, record = observe(experiment)
    check_fits(experiment, programs)
    nodes = _empty_nodes(programs, record)

    with contextlib.ExitStack() as stack:
        # 2. Decide for each cell whether to keep, extend or compute it, or else refuse.
        if out is None:
            output, plan = None, make_plan(record, [])
        else:
            stack.enter_context(Store.beside(Path(out)).locked())
            inputs = json.loads(origin.get("files", "{}")).values()
            output = Output(Path(out), record, nodes, inputs, **flags)
            output.copy_into(nodes)
            record, plan = output.record, output.plan

        # 3. Cut the work into blocks, and start to compile them.
        references = References(record.lengthens)
        machine: Machine
        if client is None:
            machine = LocalMachine(programs, references)
        else:
            machine = Cluster(client, programs, references)
        runner = Runner(programs, plan, machine, output)

        # 4. Meanwhile, check all that could spoil the result.
        check_names(nodes, in_file=output is not None)
        running = [programs[number] for number in sorted({x.program for x in runner.tasks})]
        _check_references(nodes, running, references, trust)

        # 5. Run the blocks. Each is saved as it goes, and its readings enter its node.
        runner.run(record, nodes, label, progress)

        # 6. Build the result. Old work is deleted only after the result is written.
        _say_what_is_missing(nodes, programs, plan)
        attrs = {**record.attrs(), "device": machine.description, **origin}
        if trusted := {programs[x.program].label: x.trusted for x in plan.tasks if x.trusted}:
            attrs["trusted"] = json.dumps(trusted)
        result = build_tree(nodes, attrs)
        return output.commit(result) if output else result


def dry_run(
    problem: Problem | Axis,
    stream: StreamLike | Axis,
    methods: Mapping[str, MethodLike],
    measures: Mapping[str, MeasureLike],
    *,
    seeds: int,
    samples: int,
    checkpoints: Sequence[int] | None = None,
    seed: int = 0,
) -> xr.DataTree:
    """Check and trace a sweep without running it, and return its result with NaN for each reading.

    The arguments are those of `sweep`. The tree has the dimensions, the attributes and the
    fingerprints that the real result would have. Each node also has the attribute `reads`, a JSON
    list of the numbers outside the method that its steps read, such as "problem.smoothness" or
    "horizon".

    Examples:
        >>> import depjax as dj
        >>> problem = dj.QuarticBox()
        >>> methods = {"psgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.1, 0.3]))}
        >>> empty = dj.sweeps.dry_run(problem, dj.IID(problem.states), methods,
        ...                           {"f": dj.Objective()}, seeds=8, samples=10**9)
        >>> dict(empty["psgd"]["f"].sizes)
        {'seed': 8, 'c': 2, 'samples': 88}
    """
    experiment = make_experiment(
        problem, stream, methods, measures, seeds, samples, checkpoints, seed
    )
    check_fits(experiment)
    programs, record = observe(experiment)
    check_fits(experiment, programs)
    nodes = _empty_nodes(programs, record)
    for label, node in nodes.items():
        reads = {name for one in programs if one.label == label for name in _numbers_read(one)}
        node.attrs["reads"] = json.dumps(sorted(reads))
    return build_tree(nodes, record.attrs())


def _numbers_read(program: Program) -> set[str]:
    paths = [(path, x) for path, x in jax.tree.leaves_with_path(program.cell) if is_argument(x)]
    found = set()
    for name in (*program.traces["prepare"].inputs, *program.traces["step"].inputs):
        if name.group == "arguments":
            path, leaf = paths[name.position]
            place = jax.tree_util.keystr(path[:2], simple=True, separator=".")
            if not place.startswith("method"):
                found.add(place)
            elif isinstance(leaf, Horizon):
                found.add("horizon")
    return found


def _empty_nodes(programs: list[Program], record: Record) -> dict[str, Node]:
    nodes, shared = {}, relaxation_time(programs)
    for label in record.methods:
        outline = outline_of([program for program in programs if program.label == label])
        outline.attrs |= shared
        nodes[label] = Node(record, label, outline)
    return nodes


def _check_references(
    nodes: Mapping[str, Node], programs: list[Program], references: References, trust: bool
) -> None:
    """Stop if a reference sample has not mixed. Trusted work goes on, with infinite floors."""
    for label in {program.label for program in programs}:
        own = [program for program in programs if program.label == label]
        findings = [finding for program in own for finding in references.findings(program)]
        nodes[label].attrs |= summarise(findings)
        if (cause := not_mixed(findings)) and not trust:
            raise ValueError(cause)


def _say_what_is_missing(nodes: Mapping[str, Node], programs: list[Program], plan: Plan) -> None:
    """Record why readings are withheld, and tell of those and of new runs that diverged."""
    computed = {programs[task.program].label for task in plan.tasks if task.action != "keep"}
    for label, node in nodes.items():
        rules = next(program.cell.measures for program in programs if program.label == label)
        node.withheld |= {name: rules[name].explain(x) for name, x in node.doubts.items()}
        if label not in computed:
            continue
        if count := int(node.diverged.sum()):
            runs = counted(node.diverged.size, "run")
            warn(f"method {label!r}: {count} of {runs} diverged, and read infinity from then on")
        for name, reason in node.withheld.items():
            warn(f"method {label!r}: some readings of {name!r} are withheld as NaN: {reason}")
