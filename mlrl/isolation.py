"""Doing mlrl's work in somebody else's process, such as a notebook's, and leaving that process as it was."""

import logging
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# Those that say which devices were found and why training stopped. Profilers and summaries have loggers of their own.
CHATTY_LOGGERS = (
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators.cuda",
    "lightning_fabric.utilities.rank_zero",
    "lightning_fabric.utilities.distributed",
)


def seed_everything(seed: int) -> None:
    """Python's, NumPy's and PyTorch's global generators, since a plug-in may draw from any."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)


@contextmanager
def own_random_state() -> Iterator[None]:
    """The global generators are put back afterwards. A GPU that is not in use is not woken for it."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def quieten_lightning() -> None:
    """For the rest of this process. Lightning's advice is on settings that mlrl chose, which the user cannot act on."""
    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")


@contextmanager
def own_trainer_state() -> Iterator[None]:
    """Quietens Lightning, and afterwards undoes that and whatever else a Trainer sets for the whole process."""
    levels = {name: logging.getLogger(name).level for name in CHATTY_LOGGERS}
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark, gradients = torch.backends.cudnn.benchmark, torch.is_grad_enabled()
    had_workspace = "CUBLAS_WORKSPACE_CONFIG" in os.environ
    try:
        with warnings.catch_warnings():
            quieten_lightning()
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        if torch.are_deterministic_algorithms_enabled() or deterministic:  # the call imports much, so only if needed
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
        torch.set_grad_enabled(gradients)
        if not had_workspace:
            os.environ.pop("CUBLAS_WORKSPACE_CONFIG", None)
