"""Where tasks run: in this process, in a pool of others, or on a Dask cluster.

A task is bytes that hold all it needs, plug-ins too, so a worker reads no file and shares no disk.
"""

import gc
import hashlib
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jsim._version import __version__
from jsim.allocators.plugins import MODULE_PREFIX
from jsim.errors import InputError

Task = Callable[[], Any]
_Label = TypeVar("_Label")
_Submit = Callable[[Callable[[bytes], Any], bytes], Future[Any]]

_AHEAD = 2
_CONNECT_S, _CLOSE_S = 15, 3
_POLL_S = 1.0
_AGAIN = "The same command with --out goes on from the runs that ended."

_log = logging.getLogger("jsim")


def results_of(
    tasks: Iterable[tuple[_Label, Task]], count: int, jobs: int | None, cluster: str | None
) -> Generator[tuple[_Label, Any], None, None]:
    """As each of the `count` tasks ends. Only a few are made ahead, as each holds a whole trace."""
    import loky

    jobs = min(jobs or loky.cpu_count(), count)
    if not count or (jobs == 1 and not cluster):
        yield from ((label, task()) for label, task in tasks)
        return
    running: dict[Future[Any], _Label] = {}
    with _on_cluster(cluster) if cluster else _on_cores(jobs) as (submit, slots):
        waiting, room = iter(tasks), _AHEAD * slots()
        while True:
            while len(running) < room and (labelled := next(waiting, None)):
                call = pickle.dumps(_Call(_pack(labelled[1])))
                with _holding_ctrl_c():
                    running[submit(pickle.loads, call)] = labelled[0]
            if not running:
                return
            ended, _ = wait(running, _POLL_S, FIRST_COMPLETED)
            for future in sorted(ended, key=lambda each: each.cancelled() or bool(each.exception())):
                yield running.pop(future), future.result()
            room = _AHEAD * slots()


def fault_in_words(error: Exception) -> str:
    """For a result, as a plug-in's fault in one task should not cost the other tasks."""
    if isinstance(error, MemoryError):
        raise InputError("a run ran out of memory. Try fewer --jobs.") from None
    first = error.__cause__ if type(error.__cause__) is type(error) else error  # SimPy raises a copy
    frame = traceback.extract_tb(first.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """A worker that starts meanwhile inherits this, and so is not interrupted before it can ignore it."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # now, as starting it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@cache
def code_digest() -> str:
    """Of jsim's source, presets and profiles. Between two releases the version alone would not tell."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.rglob("*"), key=Path.as_posix):
        if path.suffix in (".py", ".toml", ".json"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def _pack(task: Task) -> bytes:
    import cloudpickle

    for name in [name for name in sys.modules if name.startswith(MODULE_PREFIX)]:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return zlib.compress(cloudpickle.dumps(task), 1)


class _Call(NamedTuple):
    """Unpickling it runs the task. So a worker first needs jsim inside its task, where lacking it is an error
    that comes back, and not while it reads its message, which Dask would send again for ever."""

    packed: bytes

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[str, bytes]]:
        return _unpack_and_run, (code_digest(), self.packed)


def _unpack_and_run(code: str, packed: bytes) -> Any:
    if code != code_digest():
        raise InputError(
            f"a worker has other code of jsim ({__version__}) than the sweep. Install the same on all."
        )
    return pickle.loads(zlib.decompress(packed))()


def _follow(parent: int, gc_threshold: tuple[int, ...]) -> None:
    """A worker collects garbage as its parent does, leaves Ctrl-C to it, and ends if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_S)
        os._exit(1)

    gc.set_threshold(*gc_threshold)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _on_cores(jobs: int) -> Iterator[tuple[_Submit, Callable[[], int]]]:
    import loky

    executor = loky.ProcessPoolExecutor(
        jobs,
        initializer=_follow,
        initargs=(os.getpid(), gc.get_threshold()),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A worker was restarted")  # after a large run; nothing is lost
            yield executor.submit, lambda: jobs
    except BrokenExecutor:
        raise InputError(
            f"a worker was killed, perhaps for want of memory. Try fewer --jobs. {_AGAIN}"
        ) from None
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def _on_cluster(address: str) -> Iterator[tuple[_Submit, Callable[[], int]]]:
    """Dask runs again what a lost worker had."""
    import asyncio

    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--cluster needs Dask: pip install 'jenga-sim[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    async def fetched(future: Any) -> Any:
        return await future

    def submit(function: Callable[[bytes], Any], call: bytes) -> Future[Any]:
        """Dask's own executor only logs a result that it fails to fetch, and its future never ends."""
        future = client.submit(function, call, pure=False)
        return asyncio.run_coroutine_threadsafe(fetched(future), client.loop.asyncio_loop)

    threads: int | None = None

    def slots() -> int:
        nonlocal threads
        before, threads = threads, sum(client.nthreads(callback_timeout=_CONNECT_S).values())
        if not threads and before != 0:
            _log.info(f"{address} has no workers. Waiting for one.")
        return max(1, threads)

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a long trace
            yield submit, slots
    except KilledWorker:
        raise InputError(f"one run killed several workers, perhaps for want of memory. {_AGAIN}") from None
    except ImportError as error:
        raise InputError(
            f"a worker at {address} cannot run jsim: {error}. Install the same jsim on all. {_AGAIN}"
        ) from None
    except Exception as error:  # a client that has lost its scheduler raises errors of many kinds
        if client.status == "running" and not isinstance(error, OSError | CancelledError):
            raise
        raise InputError(f"the scheduler at {address} was lost. {_AGAIN}") from None
    finally:
        with _unlogged(), suppress(OSError):  # closing ends any attempt to reconnect, which logs a traceback
            client.close(timeout=_CLOSE_S)


@contextmanager
def _unlogged() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
