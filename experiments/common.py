"""What the figure scripts share: their configs, their numbers and their command line."""

import argparse
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import xarray as xr

from depjax.analysis import Table, fit_rate, format_estimate
from depjax.base.files import write_outputs
from depjax.cli.reproduce import write_figure
from depjax.config import Config, load_config


def load(name: str, quick: bool, overrides: Sequence[str] = ()) -> Config:
    """The config of a figure, from `configs/`."""
    return load_config(str(files("depjax.configs") / f"{name}.toml"), overrides, quick)


def slope_text(values: xr.DataArray, window: Sequence[int]) -> str:
    """The slope of the seed mean on logarithmic axes, and its interval; never "−0.00"."""
    return format_estimate(fit_rate(values, window), "z.2f")


def slope_note(window: Sequence[int]) -> str:
    return f"Slopes are fitted from {window[0]:,} to {window[1]:,} samples."


def save_numbers(out: Path, name: str, *parts: Table | str) -> None:
    """Print what a figure measured, and write it to `NAME.md`, which its gallery page shows.

    A string is a paragraph of Markdown. Leave out seconds, which depend on the machine.
    """
    print(*parts, sep="\n\n")
    texts = [part if isinstance(part, str) else part.render("markdown") for part in parts]
    content = "\n\n".join(text.strip() for text in texts) + "\n"
    write_outputs({out / f"{name}.md": content.encode()})


def run_script(main: Callable[[Path, bool], None]) -> None:
    """Call a script's `main` with the flags that `depjax reproduce` takes."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="a small, rough version")
    parser.add_argument("--out", type=Path, help="the folder (default: figures, or figures/quick)")
    parser.add_argument("--force", action="store_true", help="replace files that are not depjax's")
    arguments = parser.parse_args()
    out = arguments.out or Path("figures/quick" if arguments.quick else "figures")
    write_figure(main, out, arguments.quick, arguments.force)
