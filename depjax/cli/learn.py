"""`depjax learn`."""

import dataclasses
import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depjax.cli.reading import with_reader_flags

if TYPE_CHECKING:
    from depjax.learn import Dictionary

WINDOW = 32
MOST_DRAWN = 100
SAMPLE_FLAGS = ("kind", "window", "flatten", "columns", "labels", "largest_component")


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


@with_reader_flags
def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A graph, matrix or series.")],
    out: Annotated[
        Path | None, _option("A folder, or a .nc file with the pictures beside it. [default: .]")
    ] = None,
    rank: Annotated[int | None, _option("The number of atoms. [default: up to 25]")] = None,
    samples: Annotated[
        float | None,
        typer.Option(metavar="N", help="Rows to train on. [default: 102,400, or a longer matrix]"),
    ] = None,
    k: Annotated[
        int | None, _option("Nodes in a graph's patch. [default: 20]", "--k", "-k")
    ] = None,
    chain: Annotated[
        str | None, _option("pivot (the default), approximate-pivot or glauber.")
    ] = None,
    paths: Annotated[bool, _option("Use only walks that repeat no node.", "--paths")] = False,
    largest_component: Annotated[
        bool, _option("Leave out a graph's smaller components.", "--largest-component")
    ] = False,
    shape: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="Draw a matrix's atoms as images, such as 8x8."),
    ] = None,
    loss: Annotated[str | None, _option("squared (the default), huber or kl.")] = None,
    l1: Annotated[
        float | None, _option("Sparsity: twice SPAMS's λ. [default: by the data]")
    ] = None,
    l2: Annotated[float | None, _option("The weight of the codes' squares. [default: 0]")] = None,
    nonnegative: Annotated[
        bool | None, _option("The atoms' sign. [default: the data's]", "--nonnegative/--signed")
    ] = None,
    nonnegative_codes: Annotated[
        bool | None,
        _option("The codes' sign. [default: the atoms']", "--nonnegative-codes/--signed-codes"),
    ] = None,
    threshold: Annotated[float | None, _option("Where the Huber loss turns linear.")] = None,
    offset: Annotated[float | None, _option("What the KL loss adds to each entry.")] = None,
    method: Annotated[str | None, _option("adagrad (the default), sgd, heavy_ball or smm.")] = None,
    learning_rate: Annotated[float | None, _option("The step constant.")] = None,
    batch_size: Annotated[int | None, _option("The rows of one step. [default: 128]")] = None,
    seed: Annotated[int | None, _option("Decides the sampling and the start. [default: 0]")] = None,
    resume: Annotated[
        Path | None, _option("Train a saved dictionary further, as it began.")
    ] = None,
    force: Annotated[bool, _option("Replace a dictionary and its pictures.", "--force")] = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Learn a dictionary; write it, a picture of its atoms and its learning curve.

    After Ctrl-C, the same command goes on where it stopped.
    """
    import numpy as np

    from depjax.base.checks import integer
    from depjax.base.files import checksum_of, write_outputs
    from depjax.learn import Dictionary, fit
    from depjax.learn.resuming import identify, open_checkpoint
    from depjax.learn.settings import check_budget
    from depjax.learn.sources import HOLDOUT, open_feed, warn_if_blank

    settings = {
        "rank": rank,
        "k": k,
        "loss": loss,
        "l1": l1,
        "l2": l2,
        "nonnegative": nonnegative,
        "nonnegative_codes": nonnegative_codes,
        "threshold": threshold,
        "offset": offset,
        "method": method,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
        "seed": seed,
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    budget = None if samples is None else integer("samples", samples, at_least=0)
    file, resume = file.expanduser(), resume and resume.expanduser()
    saved, pictures = _outputs(file, (out or Path()).expanduser())
    _check_outputs(file, saved, pictures, force)

    reading = reader | ({"largest_component": True} if largest_component else {})
    checksum = checksum_of(file) if file.is_file() else None  # a pipe can be read only once

    if resume is None:
        refuses = loss == "kl" or bool(nonnegative and nonnegative_codes is not False)
        data = _read(file, reading, refuses)
        source = _source(data, given.pop("k", None), chain, paths, None)
        start = fit(source, samples=0, progress=False, **given)
    else:
        start = Dictionary.load(resume)
        kept = start.settings
        if kept.chain is not None:
            given |= {"chain": chain or kept.chain, "paths": paths or kept.paths}
        _check_unchanged(resume, start, given)
        reading = _saved_flags(start, checksum) | reading
        data = _read(file, reading, kept.nonnegative and kept.nonnegative_codes)
        chain, paths = chain or kept.chain, paths or kept.paths
        source = _source(data, kept.k, chain, paths, kept.features)
        if kept.k is not None:  # a file of version 1 or 2 does not name its chain
            start.settings = dataclasses.replace(kept, chain=chain or "pivot", paths=paths)
    start._reading = {"flags": reading, "sha256": checksum}
    image = None if shape is None else _image_shape(shape, start)
    feed = open_feed(source, HOLDOUT, start.settings.seed, start.settings.columns)
    check_budget(start.settings, start.samples + (budget or 0))
    if resume is None and budget != 0:
        warn_if_blank(feed, feed.preview(np.random.default_rng(0)))

    options = settings | {"samples": budget, "chain": chain, "paths": paths}
    identity = identify(data, start.settings.columns, resume, **options)
    try:
        with open_checkpoint(saved, identity, force) as checkpoint:
            dictionary = checkpoint.train(start, feed, budget)
            checkpoint.save()
            contents = {saved: dictionary._to_bytes()}
            contents |= _render(dictionary, feed.evaluation, pictures, image)
            _check_outputs(file, saved, pictures, force)  # another run may have ended meanwhile
            write_outputs(contents, inputs=[file], own=[saved], force=force)
        _summarise(dictionary)
        print(*contents, sep="\n")
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None


def _outputs(file: Path, out: Path) -> tuple[Path, dict[str, list[Path]]]:
    """The dictionary's path and those of each picture."""
    if out.is_dir() or not out.suffix:
        name = Path(re.sub(r"\.(gz|bz2|xz)$", "", file.name)).stem
        saved = out / f"{name}-dictionary.nc"
    elif out.suffix.lower() == ".nc":
        name, saved = out.stem, out
    else:
        raise ValueError(f"--out must be a folder or end in .nc; got {out}")
    pictures = {
        kind: [saved.with_name(f"{name}-{kind}.{suffix}") for suffix in ("png", "pdf")]
        for kind in ("atoms", "curve")
    }
    return saved, pictures


def _check_outputs(file: Path, saved: Path, pictures: dict[str, list[Path]], force: bool) -> None:
    """A dictionary replaces only another dictionary, and only with `force`."""
    from depjax.base.files import check_outputs
    from depjax.learn.storage import check_replaceable

    check_outputs([saved], inputs=[file], own=[saved])
    check_replaceable(saved)
    if saved.exists() and not force:
        raise FileExistsError(f"{saved} exists; choose another --out, or replace it with --force")
    check_outputs([*pictures["atoms"], *pictures["curve"]], inputs=[file], force=force)


def _check_unchanged(resume: Path, start: "Dictionary", given: dict[str, Any]) -> None:
    for name, value in given.items():
        if value != (kept := getattr(start.settings, name)):
            raise ValueError(
                f"{resume} has {name} = {kept}, and --resume cannot change that to {value}"
            )


def _saved_flags(start: "Dictionary", checksum: str | None) -> dict[str, Any]:
    """The flags that say what a sample is. For the very same file, those of its layout too."""
    flags = start._reading.get("flags", {})
    if checksum is not None and checksum == start._reading.get("sha256"):
        return flags
    return {name: value for name, value in flags.items() if name in SAMPLE_FLAGS}


def _read(file: Path, reading: dict[str, Any], nonnegative: bool) -> Any:
    """The graph, or the table under the names of its columns. It prints what it understood."""
    import pandas as pd

    from depjax.io.kinds import headline
    from depjax.io.options import Options
    from depjax.io.readers import understand
    from depjax.io.sources import Notes
    from depjax.streams import Graph

    flags = {name: value for name, value in reading.items() if name != "largest_component"}
    options = Options(nonnegative=nonnegative, sparse="auto", **flags)
    data = understand(file, options, notes := Notes())
    if reading.get("largest_component"):
        if not isinstance(data, Graph):
            raise ValueError("--largest-component applies to a graph, but this file is a matrix")
        data = data.largest_component()
        notes.record("kept only the largest component")
    print(f"{file}: {headline(data)}", *notes, sep="\n  ")
    return pd.DataFrame(data, columns=notes.columns, copy=False) if notes.columns else data


def _source(data: Any, k: int | None, chain: str | None, paths: bool, features: int | None) -> Any:
    """A graph's motif chain, the windows of a single series, or a matrix as it is."""
    from depjax.io import sliding_windows
    from depjax.learn.sources import motif_chain
    from depjax.streams import Graph

    if isinstance(data, Graph):
        return motif_chain(data, k, chain, paths)
    if (k is not None and features is None) or chain or paths:
        raise ValueError("--k, --chain and --paths apply to a graph, but this file is a matrix")
    if data.shape[1] > 1:
        return data
    width = features or min(WINDOW, max(len(data) // 4, 1))
    print(f"  cut the one column into windows of {width}; --window sets another width")
    return sliding_windows(data, width)


def _image_shape(text: str, dictionary: Any) -> tuple[int, int]:
    from depjax.plots.atoms import image_shape

    sides = re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", text)
    if sides is None:
        raise ValueError(f"--shape takes a height and a width, such as 8x8; got {text!r}")
    if dictionary.k:
        raise ValueError("--shape applies to a matrix; a graph's atoms are drawn as --k by --k")
    return image_shape(tuple(map(int, sides.groups())), dictionary.settings.features)


def _summarise(dictionary: Any) -> None:
    from depjax.base.checks import counted

    settings, curve = dictionary.settings, dictionary.curve
    signs = "nonnegative" if settings.nonnegative else "signed"
    print(
        f"{counted(settings.rank, f'{signs} atom')} of {counted(settings.features, 'feature')}, "
        f"from {counted(dictionary.samples, 'sample')} ({settings.loss} loss, "
        f"l1 = {settings.l1:.3g}, {settings.method})"
    )
    for name in ("objective", "error"):
        first, last = curve[name].values[[0, -1]]
        print(f"{name} on {_scored_rows(curve)}: {first:.4g} at the start, {last:.4g} now")


def _scored_rows(curve: Any) -> str:
    return "held-out rows" if curve["held_out"][-1] else "training rows"


def _render(
    dictionary: Any, rows: Any, pictures: dict[str, list[Path]], shape: tuple[int, int] | None
) -> dict[Path, bytes]:
    from depjax.plots import style
    from depjax.plots.figures import render

    with style():
        figures = {
            "atoms": _draw_atoms(dictionary, rows, shape),
            "curve": _draw_curve(dictionary.curve),
        }
        return {
            path: render(figure, path.suffix[1:])
            for kind, figure in figures.items()
            for path in pictures[kind]
        }


def _draw_atoms(dictionary: Any, rows: Any, shape: tuple[int, int] | None) -> Any:
    import numpy as np

    from depjax.plots import plot_atoms, subplots

    usage = np.abs(dictionary._solve(rows)[0]).sum(0)
    order = np.argsort(-usage, kind="stable")[:MOST_DRAWN]
    labels = [f"#{index}, {usage[index] / (usage.sum() or 1):.0%}" for index in order]
    kinds = ["graph", "image"] if dictionary.k else ["curve"]
    columns = int(np.ceil(np.sqrt(len(order))))
    atom_width = 1.0 if shape else 1.5
    if dictionary.k:  # a graph stands beside each image
        atom_width = 2.0
    size = max(columns * atom_width, 6), 1.1 * math.ceil(len(order) / columns) + 0.5
    figure, axes = subplots(1, len(kinds), size, squeeze=False)
    for ax, kind in zip(axes[0], kinds, strict=True):
        plot_atoms(
            dictionary.atoms[:, order], ax, kind=kind, columns=columns, labels=labels, shape=shape
        )
    which = "Atoms" if len(order) == len(usage) else f"The {len(order)} most used atoms"
    figure.suptitle(f"{which}, each with its index and its share of the codes' mass")
    return figure


def _draw_curve(curve: Any) -> Any:
    from depjax.plots import subplots

    figure, axes = subplots(1, 2)
    titles = {"objective": "Mean loss", "error": "Normalised reconstruction error"}
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        ax.plot(curve["samples"], curve[name], marker="o")
        ax.set(title=f"{title} on {_scored_rows(curve)}", xlabel="samples", ylabel=name)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.locator_params(axis="x", nbins=4)
    return figure
