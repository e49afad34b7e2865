"""A run's folder: who may write in it, and whether it holds this run already."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from mlrl.config import RESULT_FILE
from mlrl.errors import MlrlError
from mlrl.files import read_json, write_json, writing
from mlrl.training.progress import last_checkpoint

RUN_FILE = "run.json"
OUTPUTS = (RUN_FILE, RESULT_FILE, "cohort.json", "splits.parquet", "predictions.parquet", "curves.csv", "summary.csv")


def is_finished(folder: Path, identity: Mapping[str, Any], resuming: bool = False) -> bool:
    """Refuses a folder whose work belongs to a run with other settings or data."""
    finished = (folder / RESULT_FILE).exists()
    if not (finished or resuming or last_checkpoint(folder).exists()):
        return False
    state = "a finished" if finished else "an interrupted"
    saved = read_json(folder / RESULT_FILE) if finished else read_json(folder / RUN_FILE)["identity"]
    ours, theirs = ({"seed": run["seed"], "data.fold": run["fold"], **run["settings"]} for run in (identity, saved))
    if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
        raise MlrlError(
            f"{folder} holds {state} run with {changed[0]}={theirs.get(changed[0])}, not {ours.get(changed[0])}. "
            "Choose another folder."
        )
    if any(saved.get(key) != value for key, value in identity.items()):
        raise MlrlError(f"The data has changed since {folder} began {state} run. Restore it, or choose another folder.")
    return finished


@contextmanager
def claimed(folder: Path, identity: Mapping[str, Any], config: Mapping[str, Any]) -> Iterator[None]:
    """Hold the folder for one process. The system frees the lock however that process ends."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise MlrlError(f"Another run is writing in {folder}. Wait for it, or choose another folder.") from None
    try:
        if is_finished(folder, identity):
            raise MlrlError(f"Another process has just finished this run in {folder}.")
        for draft in [*folder.glob(".*.draft"), *folder.glob("*/.*.draft")]:
            draft.unlink()
        write_json(folder / RUN_FILE, {"identity": identity, "config": config}, private=True)
        yield
    finally:
        lock.release()


def saved_config(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).exists():
        raise MlrlError(f"{folder} holds no run ({RUN_FILE}). If it was stopped before training began, start it again.")
    return read_json(folder / RUN_FILE)["config"]
