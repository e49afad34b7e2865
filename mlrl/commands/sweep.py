"""The end of a sweep: the comparison and the report."""

from pathlib import Path

from mlrl.commands.report import report
from mlrl.config import RESULT_FILE
from mlrl.errors import MlrlError
from mlrl.report.runs import find_failures


def summarise_sweep(folder: Path, reference: str | None) -> None:
    failed = find_failures(folder)
    if any(folder.rglob(RESULT_FILE)) or not failed:
        report(folder, reference)
    if failed:
        raise MlrlError(f"These jobs failed; each has the cause in its failure.txt: {', '.join(failed)}")
