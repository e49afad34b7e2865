"""Running several fits at once, each in a process with one thread. Small networks gain little from more threads."""

import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mlrl.errors import MlrlError


def worker_count(trainer: Mapping[str, Any]) -> int:
    """How many fits with these `trainer` keys can run at once.

    Workers are forked, so that they share the data and know every plug-in. That is safe only on Linux, and only where
    PyTorch has no GPU to keep threads for.
    """
    is_one_process = trainer.get("devices") == 1 and trainer.get("strategy", "auto") == "auto"
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return torch.get_num_threads() if is_one_process and can_fork and not torch.accelerator.is_available() else 1


def as_finished(jobs: Mapping[str, Callable[[], None]], workers: int) -> Generator[str]:
    """Runs the jobs, in order, and gives each one's name as it ends. A job must leave its result in a file.

    The first failure is raised, and closing the iterator ends the jobs that are still running.
    """
    if workers == 1:
        for name, job in jobs.items():
            job()
            yield name
        return
    context, waiting = multiprocessing.get_context("fork"), list(jobs)
    running: dict[Any, tuple[str, Any]] = {}  # the name and the process, by the pipe on which it reports
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                name, (ours, theirs) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(jobs[name], theirs))
                process.start()
                theirs.close()
                running[ours] = name, process
            for pipe in wait(running):
                _check_report(pipe, running[pipe][0])
                name, process = running.pop(pipe)
                process.join()
                yield name
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def _check_report(pipe: Any, name: str) -> None:
    try:
        error = pipe.recv()
    except EOFError:
        raise MlrlError(
            f"The process that fitted {name} was killed, perhaps for lack of memory. Resume the run with "
            "OMP_NUM_THREADS=1, which fits one at a time."
        ) from None
    if error:
        raise error


def _work(job: Callable[[], None], pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # OpenMP's threads do not survive a fork, and a second one would be awaited for ever.
    torch.set_num_threads(1)
    threadpool_limits(1)
    try:
        job()
        pipe.send(None)
    except MlrlError as error:
        pipe.send(MlrlError(str(error)))
    except (KeyboardInterrupt, SystemExit) as stop:
        pipe.send(stop)
    except Exception:
        pipe.send(RuntimeError(traceback.format_exc()))


def _end_with_parent() -> None:
    """Or a killed run's workers would go on writing in its folder."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
