"""Running blocks on the workers of a dask.distributed scheduler.

A task advances one block for a few seconds and sends its state back. The state is thus saved on
the submitting machine as in a local run, and a lost worker costs only those seconds.
"""

import contextlib
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax

from depjax.base.checks import warn
from depjax.sweeps.blocks import Block, Progress
from depjax.sweeps.fingerprint import Hasher
from depjax.sweeps.program import Program, observing, trace_programs
from depjax.sweeps.reference import References
from depjax.sweeps.run import LocalMachine
from depjax.sweeps.saved.signature import fingerprint_of

if TYPE_CHECKING:
    from distributed import Client, Future

WATCH_SECONDS = 2.0
"""How often a waiting task asks whether there are workers."""

_RESUMING = "A run with an output file is saved: if it stops, the same call will resume it"

_machines_on_this_worker: dict[str, LocalMachine] = {}
_unpacking = threading.Lock()


@contextlib.contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client for the scheduler at `address`, or a clear error within seconds."""
    try:
        import distributed
    except ImportError:
        raise OSError('a scheduler needs the cluster extra: pip install ".[cluster]"') from None
    try:
        client = distributed.Client(address, timeout=4, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"cannot reach a dask scheduler at {address} ({error}); start one with "
            "`dask scheduler` and give the address that it prints"
        ) from None
    with client:
        yield client


class Cluster:
    """The `Machine` that a dask client gives."""

    on_cpu = True
    turn_seconds = 4.0

    def __init__(self, client: "Client", programs: list[Program], references: References) -> None:
        if not hasattr(client, "submit"):
            raise TypeError(f"client must be a dask.distributed.Client; got {client!r:.60}")
        self._client, self._token = client, uuid.uuid4().hex
        self._programs, self._references = programs, references
        self._payload: Future | None = None
        self._interrupted, self._lock = threading.Event(), threading.Lock()
        self._is_deserted = False
        workers = self._workers()
        if not workers:
            warn("the scheduler has no workers yet; waiting for them")
            self._is_deserted = True
        self.workers = max(4, sum(worker["nthreads"] for worker in workers))
        shares = [(worker["memory_limit"] or 2**40) // worker["nthreads"] for worker in workers]
        self.block_memory = min([2**30, *(share // 4 for share in shares)])
        self.description = f"a dask cluster of {len(workers)} workers"

    def _workers(self) -> list[dict[str, Any]]:
        return list(self._client.scheduler_info(n_workers=-1)["workers"].values())

    def _submit(self, task: Callable[..., object], *arguments: object, key: str) -> "Future":
        with self._lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(task, *arguments, key=f"depjax-{key}")

    def place(self, position: int) -> int:
        """The scheduler chooses the worker, so all blocks have the same place."""
        return 0

    def prepare(self, block: Block, place: int) -> None:
        """Send the experiment, if that is still to do."""
        from depjax.sweeps.shipping import pack  # it needs the cluster extra

        if self._payload is None:
            experiment = self._programs[0].experiment
            fingerprints = list(map(fingerprint_of, self._programs))
            payload = pickle.dumps(
                (experiment.settings, pack(experiment), fingerprints, self._references.lengthens)
            )
            # As the result of a task, the experiment reaches each worker once, and the scheduler
            # can make it again if every worker that holds it is lost.
            self._payload = self._submit(bytes, payload, key=self._token)

    def advance(self, block: Block, progress: Progress, place: int, seconds: float) -> Progress:
        """Run a block for about so long on some worker."""
        import distributed

        self.prepare(block, place)
        work = _Work(self._token, block, progress, seconds)
        task, watched = self._submit(work, self._payload, key=uuid.uuid4().hex), time.monotonic()
        while not task.done():
            if self._interrupted.wait(0.01):
                task.cancel()
                return progress
            if time.monotonic() > watched + WATCH_SECONDS:
                self._watch()
                watched = time.monotonic()
        if task.cancelled():
            raise ConnectionError(f"the connection to the scheduler was lost. {_RESUMING}")
        try:
            return task.result()
        except distributed.KilledWorker:
            raise OSError(
                f"one block lost several workers; do they have enough memory and time? {_RESUMING}"
            ) from None

    def _watch(self) -> None:
        with self._lock:
            try:
                was_deserted, self._is_deserted = self._is_deserted, not self._workers()
            except OSError:  # a lost scheduler cancels the tasks
                return
            if self._is_deserted and not was_deserted:
                warn(f"the cluster has no workers left; waiting for new ones. {_RESUMING}")

    def interrupt(self) -> None:
        """Stop waiting for the tasks in flight."""
        self._interrupted.set()


class _Work:
    """One task. As an object, its arguments stay hidden from dask, which rebuilds containers."""

    def __init__(self, token: str, block: Block, progress: Progress, seconds: float) -> None:
        self.token, self.block, self.progress, self.seconds = token, block, progress, seconds

    def __call__(self, payload: bytes) -> Progress:
        with _unpacking:
            if self.token not in _machines_on_this_worker:
                for stale in list(_machines_on_this_worker)[:-1]:
                    del _machines_on_this_worker[stale]
                _machines_on_this_worker[self.token] = _unpack(payload)
            machine = _machines_on_this_worker[self.token]
        progress = machine.advance(self.block, self.progress, 0, self.seconds)
        progress.carry = jax.device_get(progress.carry)
        return progress


def _unpack(payload: bytes) -> LocalMachine:
    """A machine for the programs as this worker traces them, which must equal the sender's."""
    settings, packed, fingerprints, lengthens = pickle.loads(payload)
    with settings.applied():  # a JAX array takes its precision as it is unpickled
        experiment = pickle.loads(packed)
    with observing(experiment):
        programs = trace_programs(experiment, Hasher())
    for program, fingerprint in zip(programs, fingerprints, strict=True):
        if fingerprint_of(program) != fingerprint:
            raise ValueError(
                f"on a worker, method {program.label!r} is another program than here. Either your "
                "code reads something that differs there, such as a file or an environment "
                "variable, or the worker has another version of depjax, JAX or optax"
            )
    return LocalMachine(programs, References(lengthens))
