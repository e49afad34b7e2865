"""The start and the end of a sweep: its folder, then the comparison and the report."""

from pathlib import Path

from mlrl.commands.report import report
from mlrl.config import FAILURE_FILE, RESULT_FILE
from mlrl.errors import MlrlError
from mlrl.files import LOCK_FILE, FolderBusyError, locked, writing
from mlrl.outputs import SWEEP_OUTPUTS, check_outputs
from mlrl.report.runs import find_failures


def prepare_sweep(folder: Path) -> None:
    """Refuses a folder in which the sweep would replace somebody's file."""
    check_outputs(folder, SWEEP_OUTPUTS)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "multirun.yaml").touch(0o600)  # Hydra fills it with the command, local paths and all
        for job in set(find_failures(folder)) & {entry.name for entry in folder.iterdir()}:
            (folder / job / FAILURE_FILE).unlink(missing_ok=True)  # an earlier attempt's, which this one supersedes


def summarise_sweep(folder: Path, reference: str | None) -> None:
    """Writes the report on the jobs that finished, and then raises if any failed."""
    failed = find_failures(folder)
    elsewhere = [lock.parent.name for lock in sorted(folder.glob(f"*/{LOCK_FILE}")) if _is_running(lock.parent)]
    if any(folder.rglob(RESULT_FILE)) or not (failed or elsewhere):
        report(folder, reference)
    if failed:
        raise MlrlError(f"These jobs failed; each has the cause in its failure.txt: {', '.join(failed)}")
    if elsewhere:
        print(f"Another process is still running {', '.join(elsewhere)}. Its sweep will complete the report.")


def _is_running(job: Path) -> bool:
    if (job / RESULT_FILE).exists() or job.name == "report":
        return False
    try:
        with locked(job, wait=False):
            return False
    except FolderBusyError:
        return True
