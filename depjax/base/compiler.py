"""Compiling. XLA's options apply to one `jit` only, and change none of JAX's settings."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

Options = dict[str, object]

ONE_THREAD: Options = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
"""XLA would split each step's kernel over threads, which costs more than the kernel itself."""
SMALL_ARRAYS: Options = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # for a few numbers a library call is slower
    "xla_backend_optimization_level": 1,  # higher levels unroll short loops and lose the vectors
    "xla_cpu_copy_insertion_use_region_analysis": True,  # fewer copies of the loop's counters
}
"""For a loop whose cost is the number of its kernels."""
WIDE_VECTORS: Options = {"xla_cpu_prefer_vector_width": 512}
"""Where the CPU has them. With the seeds last in memory they are slower."""
LARGE_TABLE: Options = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
    **WIDE_VECTORS,
}
"""For measures over a large table. Higher levels compile longer and run no faster."""
SELDOM_RUN: Options = {"xla_backend_optimization_level": 1, "xla_cpu_use_fusion_emitters": False}
"""The least time to compile at which the code is still vectorised."""
LARGE_CONSTANT = 2**20
"""The bytes from which an array that the code closes over is kept out of the compiled program."""

Arrays = Callable[..., list[jax.Array]]


class Lowered(NamedTuple):
    """A function that is ready to be compiled, and the constants that it takes first."""

    program: jax.stages.Lowered
    constants: list[jax.Array]

    def compile(self) -> Arrays:
        """The compiled function of the other arguments."""
        return functools.partial(self.program.compile(), *self.constants)


def lower(
    function: Arrays,
    shapes: Sequence[jax.ShapeDtypeStruct],
    place: jax.sharding.Sharding,
    options: Options,
) -> Lowered:
    """`jit(function).lower(*shapes)`, with large constants as arguments.

    Each program would otherwise hold several copies of them, such as of a sparse table's entries.
    """
    jit = functools.partial(jax.jit, out_shardings=place, compiler_options=options)
    traced = jit(function).trace(*shapes)
    closed = traced.jaxpr
    large = {
        position: jax.device_put(x, place)
        for position, x in enumerate(closed.consts)
        if isinstance(x, jax.Array) and x.nbytes >= LARGE_CONSTANT
    }
    if not large:
        return Lowered(traced.lower(), [])

    def opened(*arrays: jax.Array) -> list[jax.Array]:
        given = dict(zip(large, arrays, strict=False))
        constants = [given.get(position, x) for position, x in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *arrays[len(large) :])

    return Lowered(jit(opened).lower(*large.values(), *shapes), list(large.values()))


def is_cpu(device: jax.Device) -> bool:
    """Whether a device is a CPU, and not an accelerator."""
    return device.platform == "cpu"


def supported(options: Options, platform: str) -> Options:
    """The `options` that this XLA knows, as `compiler_options` for `jax.jit`."""
    if platform != "cpu":
        return {}
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: object) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})  # type: ignore[dict-item]
    except jax.errors.JaxRuntimeError:
        return False
    return True
