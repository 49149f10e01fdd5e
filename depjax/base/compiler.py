"""XLA options for a CPU. They apply to one `jit` only, and change none of JAX's settings."""

import functools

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
