"""Which method leads Figure 1, over the settings that the paper leaves open and wider ranges."""

import dataclasses
import re
import time
import warnings
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, ArrayLike
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch, Rectangle

from depjax import analysis, plots
from depjax.base import DepjaxWarning, Method
from depjax.base.axis import cells, find_axes
from depjax.base.progress import progress_bar
from depjax.config import Config
from depjax.experiments.common import load, run_script, save_numbers
from depjax.experiments.networks import output_name, save_network_figure
from depjax.methods import SMM
from depjax.problems import DictionaryLearning
from depjax.streams import sample

WIDE, ADAGRAD = "wide", "AdaGrad"
KEY = "Capital: below each other method, by paired 95% intervals. Pale: only the least mean."
DOT = " Dot: some c is on an edge of its wide range."
NETWORK = "stream.stream.chain.graph.names"
TIMED_RUNS = 5


class RoughCoding(DictionaryLearning):
    """A step codes by a few projected gradient steps from h = 0. Measures still code exactly."""

    steps: np.ndarray

    def __init__(self, steps: int, **settings: Any) -> None:
        super().__init__(**settings)
        self.steps = np.asarray(steps, np.int32)  # an array, so that all counts share one program

    def training_codes(self, params: ArrayLike, rows: ArrayLike) -> Array:
        atoms = jnp.asarray(params)
        gram, target = atoms.T @ atoms, jnp.atleast_2d(rows) @ atoms - self.coder.l1 / 2
        curvature = jnp.maximum(gram.sum(axis=1).max(), 1e-12)  # bounds the largest eigenvalue

        def descend(_: Array, codes: Array) -> Array:
            return jnp.maximum(codes + (target - codes @ gram) / curvature, 0)

        return jax.lax.fori_loop(0, self.steps, descend, jnp.zeros_like(target))


class DampedSMM(SMM):
    """SMM with a proximal term in its surrogate, which makes an atom's step 1/(A_jj + 1)."""

    def _step_sizes(self, usage: Array) -> Array:
        return 1 / (usage + 1)


def main(out: Path, quick: bool = False) -> None:
    settings = load("figure1_settings", quick).figure
    readings: dict[str, list[str]] = {}
    repeats: dict[str, list[str]] = {}
    for reading, *changes in settings["readings"]:
        readings[reading], repeats[reading] = changes, []
        for name in settings["sparser"] if reading in settings["on_all_networks"] else []:
            repeats[reading].append(f"{reading}, on {name}")
            readings[repeats[reading][-1]] = [*changes, f'{NETWORK}=["{name}"]']
    errors, networks = run_readings(readings, quick)
    verdicts = judge(errors, settings)
    name, found = output_name("figure1_settings", networks), answer(verdicts, repeats)
    if name != "figure1_settings":
        found = f"Generated networks stand in for those named. {found}"
    save_numbers(out, name, found, adagrad_table(verdicts, repeats), table(verdicts, list(errors)))
    draw(verdicts, list(errors), found, out, networks)


def run_readings(
    readings: dict[str, list[str]], quick: bool
) -> tuple[dict[str, xr.DataArray], set[str]]:
    """Each method's errors over all readings, and the networks that were used.

    A method runs once for each set of changes that touch it.
    """
    known: dict[tuple[str, ...], xr.DataArray] = {}
    errors: dict[str, list[xr.DataArray]] = {}
    networks = set()
    with progress_bar("figure1_settings", len(readings), show=True) as advance:
        for reading, changes in readings.items():
            config = load("figure1_settings", quick, changes)
            keys = {
                label: (label, *(change for change in changes if touches(change, label)))
                for label in config.methods
            }
            new = {label: config.methods[label] for label in keys if keys[label] not in known}
            if new:
                for label, error in run(dataclasses.replace(config, methods=new)).items():
                    networks.add(error["network"].item())
                    known[keys[label]] = error.squeeze("network", drop=True)
            for label, key in keys.items():
                errors.setdefault(label, []).append(known[key].expand_dims(reading=[reading]))
            advance(1)
    return {label: xr.concat(each, "reading") for label, each in errors.items()}, networks


def run(config: Config) -> dict[str, xr.DataArray]:
    """Each method's error at each horizon, which counts subgraphs unless the reading is timed."""
    results = analysis.by_method(config.run(progress=False))
    errors = {label: runs["error"] for label, runs in results.items()}
    if "timed_horizons" not in config.figure:
        return errors
    return at_equal_times(errors, step_seconds(config), config.figure["timed_horizons"])


def touches(change: str, label: str) -> bool:
    """Whether a change, written as for `--set`, can alter the runs of the method `label`."""
    return not change.startswith("methods.") or label in change


def step_seconds(config: Config) -> dict[str, xr.DataArray]:
    """The CPU time of one step of each method, for each λ and c, in runs that are not batched."""
    keys = jax.random.split(jax.random.key(0), TIMED_RUNS)
    (stream,) = cells(config.stream)
    rows = jnp.stack([sample(stream, key, config.samples) for key in keys])

    def as_array(leaf: object) -> object:  # a Python float would compile anew for each value
        return np.float32(leaf) if type(leaf) is float else leaf

    def seconds(problem: DictionaryLearning, method: Method) -> float:
        problem, method = jax.tree.map(as_array, (problem, method))
        began = time.process_time()
        last_atoms(problem, method, keys, rows).block_until_ready()
        return (time.process_time() - began) / (TIMED_RUNS * config.samples)

    found = {}
    for label, method in config.methods.items():
        axes = find_axes(config.problem) | find_axes(method)
        coords = {name: list(axis.labels) for name, axis in axes.items()}
        least = [
            min(seconds(problem, one), seconds(problem, one))
            for problem in cells(config.problem)
            for one in cells(method)
        ]
        found[label] = xr.DataArray(np.reshape(least, list(map(len, axes.values()))), coords)
    return found


@eqx.filter_jit
def last_atoms(problem: DictionaryLearning, method: Method, keys: Array, rows: Array) -> Array:
    """One run after another, each with its own key and its own rows."""

    def one_run(key: Array, samples: Array) -> Array:
        def step(carry: tuple[Array, Any], row: Array) -> tuple[tuple[Array, Any], None]:
            return method.step(problem, key, *carry, row), None

        atoms = problem.initial(key)
        return jax.lax.scan(step, (atoms, method.init(problem, atoms, samples[0])), samples)[0][0]

    return jax.lax.map(lambda pair: one_run(*pair), (keys, rows))


def at_equal_times(
    errors: dict[str, xr.DataArray], seconds: dict[str, xr.DataArray], horizons: list[int]
) -> dict[str, xr.DataArray]:
    """Each method's error after the time that PSGD typically needs for each of the `horizons`.

    A run that has used all its subgraphs by then keeps its last error.
    """
    budgets = xr.DataArray(horizons, {"horizon": horizons}) * seconds["PSGD"].median("c")
    found = {}
    for label, error in errors.items():
        used = (budgets / seconds[label]).clip(max=error["samples"].max().item())
        found[label] = error.interp(samples=used).drop_vars("samples").rename(horizon="samples")
    return found


def judge(errors: dict[str, xr.DataArray], settings: dict[str, Any]) -> xr.Dataset:
    """The verdict of `leaders` under each scale of the loss, and with c free.

    `ahead` says where AdaGrad has a resolved lead if SMM is left out.

    A factor on the loss is the same factor on the c of PSGD and heavy ball, and nothing to AdaGrad
    or SMM. So each scale is a window on one grid of c, and needs no runs of its own.
    """
    verdicts = []
    for name, scale in (settings["scales"] | {WIDE: None}).items():
        runs = {}
        for label, error in errors.items():
            if scale and label in settings["ranges"]:
                ends = np.multiply(settings["ranges"][label], 1 if label == ADAGRAD else scale)
                error = error.sel(c=slice(*ends))
            runs[label] = tuned(np.maximum(error, settings["floor"]), settings["tuning_seeds"])
        rivals = leaders({label: runs[label] for label in settings["ranges"]})
        ahead = rivals["resolved"] & (rivals["leader"] == ADAGRAD)
        verdicts.append(leaders(runs).assign(ahead=ahead).expand_dims(scale=[name]))
    return xr.concat(verdicts, "scale")


def tuned(error: xr.DataArray, seeds: int) -> xr.Dataset:
    """The later seeds, at the c that the earlier ones choose for each horizon."""
    data = (
        error.rename(samples="horizon").expand_dims(samples=[1], axis=-1).to_dataset(name="error")
    )
    with warnings.catch_warnings():  # the map marks the choices on an edge
        warnings.simplefilter("ignore", DepjaxWarning)
        over = ["c"] if "c" in error.dims else []
        return analysis.tune(data, "error", over=over, seeds=seeds).squeeze("samples", drop=True)


def leaders(runs: dict[str, xr.Dataset]) -> xr.Dataset:
    """Who has the least mean error, and whether paired intervals put it below all others."""
    errors = xr.concat([one["error"].reset_coords(drop=True) for one in runs.values()], "method")
    errors = errors.assign_coords(method=list(runs))
    means = errors.mean("seed")
    first = errors.isel(method=means.argmin("method"), drop=True)
    beaten = (analysis.compare(errors, first)["low"] > 0).sum("method")
    return xr.Dataset(
        {
            "leader": means.idxmin("method"),
            "resolved": beaten == len(runs) - 1,
            "on_edge": sum(one["on_edge"].reset_coords(drop=True) for one in runs.values()) > 0,
        }
    )


def adagrad_leads(verdicts: xr.Dataset, repeats: dict[str, list[str]]) -> xr.Dataset:
    """Where AdaGrad `leads` on Caltech36, and where it does so on that network `alone`.

    `repeats` maps each reading on Caltech36 to the readings that repeat it on the sparser networks.
    """
    leads = verdicts["resolved"] & (verdicts["leader"] == ADAGRAD)
    alone = [
        leads.sel(reading=[reading]) & ~leads.sel(reading=others).any("reading") & bool(others)
        for reading, others in repeats.items()
    ]
    caltech = leads.sel(reading=list(repeats))
    return xr.Dataset({"leads": caltech, "alone": xr.concat(alone, "reading")})


def answer(verdicts: xr.Dataset, repeats: dict[str, list[str]]) -> str:
    """How often AdaGrad leads on Caltech36, and how often it leads there alone, as published."""
    found = adagrad_leads(verdicts, repeats)
    leads, wide = found["leads"], found["leads"].sel(scale=WIDE)
    text = (
        f"On Caltech36, AdaGrad leads in {leads.sum().item()} of {leads.size} cells, and with wide "
        f"ranges in {wide.sum().item()} of {wide.size}."
    )
    if repeated := [reading for reading, others in repeats.items() if others]:
        alone = found["alone"].sel(reading=repeated)
        text += (
            " Where all three networks ran, it leads on Caltech36 alone, as published, in "
            f"{alone.sum().item()} of {alone.size}."
        )
    return text


def adagrad_table(verdicts: xr.Dataset, repeats: dict[str, list[str]]) -> analysis.Table:
    found, rows = adagrad_leads(verdicts, repeats), []
    for reading, others in repeats.items():
        leads, alone = (found[name].sel(reading=reading) for name in ("leads", "alone"))
        parts = [leads.drop_sel(scale=WIDE), leads.sel(scale=WIDE), alone]
        texts = [f"{part.sum().item()} of {part.size}" for part in parts]
        rows.append([reading, *texts[:2], texts[2] if others else "not run"])
    columns = ["Reading", "Paper's ranges", "Wide ranges", "On Caltech36 alone"]
    return analysis.Table(columns, rows, "Cells in which AdaGrad leads on Caltech36")


def table(verdicts: xr.Dataset, methods: list[str]) -> analysis.Table:
    rows = []
    for scale in verdicts["scale"].values:
        one = verdicts.sel(scale=scale)
        leads = [(one["resolved"] & (one["leader"] == label)).sum() for label in methods]
        text = "Wide" if scale == WIDE else f"Paper's, ×{scale}"
        rows.append(
            [text, *leads, *(x.sum() for x in (~one["resolved"], one["ahead"], one["on_edge"]))]
        )
    columns = ["Ranges", *methods, "Unresolved", "AdaGrad, ignoring SMM", "Edge c"]
    return analysis.Table(columns, rows, f"Resolved leads, among {one['leader'].size} cells a row")


def draw(
    verdicts: xr.Dataset, methods: list[str], found: str, out: Path, networks: set[str]
) -> None:
    colors = {label: plots.method_style(label)["color"] for label in methods}
    with plots.style():
        size = (3.7 * verdicts.sizes["l1"] + 1.8, 0.27 * verdicts.sizes["reading"] + 2.4)
        figure, axes = plots.subplots(1, verdicts.sizes["l1"], size, sharey=True, squeeze=False)
        for ax, l1 in zip(axes.flat, verdicts["l1"].values, strict=True):
            draw_map(ax, verdicts.sel(l1=l1), colors)
            ax.set_title(f"λ = {l1:g}", fontweight="bold")
        keys = [Patch(color=colors[label], label=f"{label[:1]}: {label}") for label in methods]
        note = f"{found}\n{KEY}" + DOT * verdicts["on_edge"].sel(scale=WIDE).any().item()
        legend = figure.legend(
            handles=keys, loc="outside lower center", ncols=len(keys), title=note
        )
        legend.get_title().set_multialignment("center")
        axes[0, 0].set_ylabel("Caltech36, unless named")
        title = "Who has the least error in Figure 1's experiment"
        save_network_figure(figure, out, "figure1_settings", title, networks)


def draw_map(ax: Axes, verdicts: xr.Dataset, colors: dict[str, str]) -> None:
    """A row for each reading, and for each scale a group of columns over the horizons."""
    verdicts = verdicts.transpose("reading", "scale", "horizon")
    readings, scales, horizons = (verdicts[dim].values for dim in ("reading", "scale", "horizon"))
    places = np.add.outer(np.arange(len(scales)) * (len(horizons) + 0.4), range(len(horizons)))
    leader, resolved, on_edge = (verdicts[x].values for x in ("leader", "resolved", "on_edge"))
    for cell, label in np.ndenumerate(leader):
        x, y = places[cell[1:]], cell[0]
        color = to_rgba(colors[label], 1 if resolved[cell] else 0.25)
        ax.add_patch(Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, facecolor=color))
        text = label[0] if resolved[cell] else label[0].lower()
        look: Any = {"color": "white", "weight": "bold"} if resolved[cell] else {"color": "#666666"}
        ax.text(x, y, text, ha="center", va="center", size=7.5, **look)
        if on_edge[cell] and scales[cell[1]] == WIDE:
            ax.plot(x + 0.3, y - 0.3, "k.", markersize=3)
    ax.set(xlim=(-0.6, places.max() + 0.6), ylim=(len(readings) - 0.4, -0.6), xlabel="subgraphs")
    ax.set_xticks(places.ravel(), np.tile(horizons, len(scales)), size=7)
    labels = [re.sub(r".*, on ", "the same on ", reading) for reading in readings]
    ax.set_yticks(range(len(readings)), labels)
    top = ax.secondary_xaxis("top")
    names = ["wide\nranges" if name == WIDE else f"paper's,\nloss ×{name}" for name in scales]
    top.set_xticks(places.mean(axis=1), names)
    ax.grid(False)
    for each in (ax, top):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)


if __name__ == "__main__":
    run_script(main)
