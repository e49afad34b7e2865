"""Checkpoints that appear whole, and that are checked before they are trusted."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from mlrl.errors import MlrlError
from mlrl.files import replacing


def best_checkpoint(folder: Path) -> Path:
    return folder / "checkpoints" / "best.ckpt"


def last_checkpoint(folder: Path) -> Path:
    return folder / "checkpoints" / "last.ckpt"


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Its tensors and plain values, on the CPU. Nothing else is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load ignores the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError, zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError:
        raise MlrlError(f"{path} is missing or damaged. Remove its folder to train from the start.") from None


class SafeCheckpoints(CheckpointIO):
    """How a run's Trainer writes and reads them. They are private, as they hold the vocabulary and local paths."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path), private=True) as draft, draft.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # a full disk's OSError is hidden behind one from closing the archive
                raise error.__context__ or error from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
