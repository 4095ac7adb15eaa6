"""A process for each library, which is paused while the others run."""

from __future__ import annotations

import contextlib
import importlib
import io
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .agreement import Sample, take_sample
from .devices import Call, Cpu, Gpu, median_seconds
from .traffic import Traffic, count_traffic, outputs_of
from .workloads import Workload


class LibraryError(Exception):
    """A library raised an exception in its process."""


class _Library:
    """A library's idioms for one workload at a time. `Worker.ask` calls these methods."""

    def __init__(self, name: str, gpu: bool) -> None:
        self.module = importlib.import_module(f"{__package__}.libraries.with_{name}")
        self.device = Gpu(getattr(self.module, "wait", None)) if gpu else Cpu()
        self.arrays: dict[str, Any] = {}
        self.calls: dict[str, Call] = {}

    def introduce(self) -> tuple[str, set[str]]:
        return self.module.VERSION, set(vars(self.module))

    def describe_machine(self) -> dict[str, str]:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            self.module.fastseg.show_config()
        return {"hardware": self.device.describe(), "fastseg": printed.getvalue().strip()}

    def set_threads(self, count: int) -> int:
        before = self.module.fastseg.get_num_threads()
        self.module.fastseg.set_num_threads(count)
        return before

    def prepare(self, workload: Workload, folder: Path | None) -> list[str]:
        """Copy the inputs from `folder`, or make them on the GPU, and return the idioms' labels."""
        if folder:
            self.arrays = {
                key: np.load(folder / f"{key}.npy", mmap_mode="r").view(recipe.dtype)
                for key, recipe in workload.inputs.items()
            }
        else:
            self.arrays = workload.make_inputs(self.device.xp)
            self.device.synchronize()
        load = getattr(self.module, "load", np.array if folder else self.device.xp.asarray)
        self.arrays = {key: load(array) for key, array in self.arrays.items()}
        operation = getattr(self.module, workload.operation)
        self.calls = dict(operation(**workload.keywords(self.arrays)))
        return list(self.calls)

    def sample(self, label: str) -> list[Sample]:
        """Make the first call, which also compiles and warms whatever needs it."""
        outputs = outputs_of(self.calls[label]())
        self.device.synchronize()
        export = getattr(self.module, "export", lambda array: array)
        chosen = outputs[:: max(1, len(outputs) // 16)]
        return [take_sample(self.device.adopt(export(each)), self.device) for each in chosen]

    def time(self, label: str, budget: float) -> float:
        return median_seconds(self.device, self.calls[label], budget)

    def weigh(self, label: str, workload: Workload) -> tuple[Traffic, float]:
        """Return a call's traffic, and its peak extra memory."""
        results = []
        peak = self.device.peak_extra_bytes(lambda: results.append(self.calls[label]()))
        return count_traffic(workload, self.arrays, results[0], self.device.xp), peak

    def forget(self) -> None:
        self.arrays = {}
        self.calls = {}
        if hasattr(self.module, "release"):
            self.module.release()
        self.device.release()


def _serve(connection: Connection, name: str, gpu: bool) -> None:
    # In its own process group, a stopped worker gets SIGHUP if the parent dies.
    os.setpgid(0, 0)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = _Library(name, gpu)
    with contextlib.suppress(EOFError):
        while True:
            method, args = connection.recv()
            try:
                answer = getattr(library, method)(*args)
            except Exception as error:
                answer = LibraryError(f"{type(error).__name__}: {error}")
            connection.send(answer)


class Worker:
    """A library's process. Between questions it is stopped, so its idle threads cannot spin."""

    def __init__(self, name: str, gpu: bool) -> None:
        self.name = name
        self.version = ""
        self.operations: set[str] = set()
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, name, gpu))
        self._process.start()
        far_end.close()

    def ask(self, method: str, *args: Any) -> Any:
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._connection.send((method, args))
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            raise SystemExit(f"The process for {self.name} ended with status {code}.") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        if isinstance(answer, LibraryError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()


@contextlib.contextmanager
def start_workers(peers: Sequence[str], gpu: bool = False) -> Iterator[list[Worker]]:
    """Start a worker for fastseg, which comes first, and one for each peer."""
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(name, gpu)))
            for name in ("fastseg", *peers)
        ]
        for worker in workers:
            worker.version, worker.operations = worker.ask("introduce")
        yield workers
