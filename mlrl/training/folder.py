"""A run's folder: who may write in it, and whether it holds this run already."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlrl.cohort.fingerprints import same_fingerprints
from mlrl.config import RESULT_FILE, RESULT_FORMAT, RUN_FILE
from mlrl.errors import MlrlError
from mlrl.files import FolderBusyError, locked, write_json
from mlrl.results import Identity
from mlrl.scoring.saved import CARD, WEIGHTS
from mlrl.stored import read_result, read_run
from mlrl.training.checkpoints import last_checkpoint


def is_finished(folder: Path, identity: Identity, resuming: bool = False) -> bool:
    """Refuses a folder whose work belongs to a run with other settings or data."""
    finished = (folder / RESULT_FILE).exists()
    if not (finished or resuming or last_checkpoint(folder).exists()):
        return False
    state = "a finished" if finished else "an interrupted"
    stored: Any = read_result(folder) if finished else read_run(folder)
    saved: Identity = stored if finished else stored["identity"]
    ours, theirs = ({"seed": run["seed"], "data.fold": run["fold"], **run["settings"]} for run in (identity, saved))
    if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        raise MlrlError(
            f"{folder} holds {state} run with {changed[0]}={theirs.get(changed[0])}, not {ours.get(changed[0])}. "
            "Choose another folder."
        )
    if not same_fingerprints(saved, stored.get("format", 1), identity):
        raise MlrlError(
            f"The data has changed since {folder} began {state} run, or a newer mlrl reads it differently. Restore "
            "it, or choose another folder."
        )
    if finished and not all((folder / "model" / name).exists() for name in (CARD, WEIGHTS)):
        raise MlrlError(
            f"{folder} holds a finished run whose model/ is missing. Restore it, or delete {RESULT_FILE} and resume "
            "the run to save its model again."
        )
    return finished


@contextmanager
def claimed(folder: Path, identity: Identity, config: Mapping[str, Any]) -> Iterator[None]:
    """Hold the folder for one run, and record which."""
    with locked(folder, wait=False):
        if is_finished(folder, identity):
            raise FolderBusyError(f"Another process has just finished this run in {folder}.")
        for draft in [*folder.glob(".*.draft"), *folder.glob("model/.*.draft"), *folder.glob("checkpoints/.*.draft")]:
            draft.unlink()
        write_json(folder / RUN_FILE, {"format": RESULT_FORMAT, "identity": identity, "config": config}, private=True)
        yield
