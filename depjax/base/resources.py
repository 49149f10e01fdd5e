"""The memory and the cores that this process may use."""

import contextlib
import gc
from collections.abc import Iterator
from pathlib import Path


def available_memory() -> int:
    """Free bytes, within the limit of a container if there is one."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if Path(file).is_file() and (text := Path(file).read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def num_cores() -> int:
    """The cores that this process may use, within the quota of a container if there is one."""
    import joblib

    return joblib.cpu_count()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing and importing make many objects that stay alive and that Python would search."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def is_short_of_maps() -> bool:
    """Whether the process has used half of the memory maps that Linux allows it.

    Each compiled program takes a hundred or more, and XLA aborts the process when none are left.
    """
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return 2 * Path("/proc/self/maps").read_bytes().count(b"\n") > limit
    except OSError:  # other systems set no such limit
        return False
