"""The tutorial's cycle: edit `algorithm.py`, run with `--update`, and report."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

CYCLES = 3


def cycles() -> Iterator[float]:
    """The seconds of one cycle after another, with the compilation cache that the command keeps."""
    with tempfile.TemporaryDirectory() as name:
        folder, unset = Path(name), ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
        environment = {k: v for k, v in os.environ.items() if k not in unset}
        environment["XDG_CACHE_HOME"] = str(folder / "cache")

        def depjax(*words: str) -> None:
            command = [sys.executable, "-m", "depjax", *words]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        run = "run", "trial/experiment.toml", "--out", "result.nc"
        depjax("new", "trial")
        depjax(*run)
        algorithm = folder / "trial" / "algorithm.py"
        source = algorithm.read_text()
        for edit in range(2, 2 + CYCLES):
            algorithm.write_text(source.replace("1e-8", f"{edit}e-8"))
            began = time.perf_counter()
            depjax(*run, "--update")
            depjax("report", "result.nc")
            yield time.perf_counter() - began


def main() -> None:
    print(f"One cycle takes {statistics.median(cycles()):.1f} s.")


if __name__ == "__main__":
    main()
