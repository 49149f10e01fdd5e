"""The headline benchmark: depjax beside a careful JAX script, from a cold start and warmed.

    python experiments/benchmark_workloads.py [--repeats N] [WORKLOAD ...]

It also times the same work in C, which needs gcc. On a GPU it first checks depjax's numbers there
against the CPU's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

NAMES = "quartic", "logistic", "network"
TOLERANCE = 1e-3
LEVEL_TOLERANCE = 0.15
"""The three programs draw other random numbers, so their readings agree only on average."""


def fresh_process(name: str, program: str, **settings: str) -> dict[str, Any]:
    """One process with no compilation cache. Python keeps bytecode, as in an installation."""
    unset = "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"
    environment = {k: v for k, v in os.environ.items() if k not in unset} | settings
    command = [sys.executable, str(Path(__file__).with_name("workloads.py")), name, program]
    began = time.time()
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    found = json.loads(done.stdout)
    return found | {"cold": found["ended"] - began}


def check_device(name: str, runs: dict[str, dict[str, Any]]) -> None:
    """Stop unless the early readings agree with the CPU's. Later ones can part by rounding."""
    for program in ("depjax", "moreau"):
        on_cpu = fresh_process(name, program, JAX_PLATFORMS="cpu")["early"]
        error = np.abs(np.divide(runs[program]["early"], on_cpu) - 1).max()
        text = f"{name}, {program}: {runs[program]['device']} and the CPU differ by {error:.1e}"
        if not error <= TOLERANCE:
            sys.exit(f"{text}, which is more than {TOLERANCE:g}")
        print(text, file=sys.stderr)


def row(name: str, repeats: int) -> str:
    """The programs take turns, so that a drift in the machine's speed hits all alike."""
    programs = "script", "depjax", "moreau", "c"
    rounds = [
        {program: fresh_process(name, program) for program in programs} for _ in range(repeats)
    ]
    if rounds[0]["depjax"]["device"] != "cpu":
        check_device(name, rounds[0])
    levels = [rounds[0][program]["level"] for program in ("script", "depjax", "c")]
    if max(levels) - min(levels) > LEVEL_TOLERANCE:
        sys.exit(f"{name}: the mean logarithms of the programs' readings differ: {levels}")

    def median(program: str, kind: str) -> float:
        return statistics.median(one[program][kind] for one in rounds)

    cells = [name]
    for kind in ("cold", "warm"):
        script, ours = median("script", kind), median("depjax", kind)
        cells += [f"{script:.2f}", f"{ours:.2f}", f"**{script / ours:.1f}**"]
    cells.append(f"{median('moreau', 'warm') / median('depjax', 'warm'):.1f}")
    limit = median("c", "warm")
    cells += [f"{limit:.2f}", f"{median('depjax', 'warm') / limit:.1f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(NAMES):
        parser.error(f"there is no workload {min(unknown)!r}")
    cold, warm = (f"{kind}: script | depjax | Ratio" for kind in ("Cold", "Warm"))
    print(f"| Workload | {cold} | {warm} | Moreau | C | depjax / C |")
    print("|---" + 9 * "|--:" + "|")
    for name in arguments.workloads or NAMES:
        print(row(name, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
