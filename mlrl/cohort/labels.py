"""The user's own label file, and the visits that each label may read."""

import numpy as np

from mlrl.arrays import Array, run_starts
from mlrl.cohort.tasks import Task
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.dates import parse_dates
from mlrl.sources.records import Facts, Records, Visits
from mlrl.sources.scan import scan
from mlrl.sources.settings import SourceSettings
from mlrl.sources.times import end_of_day, known_at

COLUMNS = [("patient_id", "subject_id", "patient"), ("time", "prediction_time"), ("label", "boolean_value")]


def read_labels(records: Records, task: Task, source: SourceSettings, tally: Facts) -> tuple[Array, Array, Array]:
    """Each label's patient, time and value, ordered by patient and time. A date alone stands for the end of its day."""
    if task.path is None or not task.path.exists():
        raise MlrlError(f"task.path={task.path} does not exist. Give a file of patient_id, time and label.")
    files = sorted(task.path.rglob("*.parquet")) if task.path.is_dir() else []
    table = scan(files or task.path, COLUMNS, encoding=source.encoding)
    (time,) = parse_dates([table["time"]], source, tally)
    table["time"].check(np.isnat(time), "is no time. Fill it in or remove the row.")
    table["label"].check(~table["label"].filled, "is no label. Fill it in or remove the row.")
    time = np.where(table["time"].matches(r"\d:\d\d"), time, end_of_day(time))
    patient, label = table["patient_id"].ids().ids_in(records.patients.id), table["label"].flags()

    tally.exclude("labels of a patient who is not in the data", patient == BLANK)
    rows = np.lexsort((label, time, patient))
    rows = rows[patient[rows] != BLANK]
    repeated = ~run_starts(patient[rows]) & ~run_starts(time[rows])
    table["patient_id"][rows].check(
        repeated & run_starts(label[rows]), "has two different labels at one time. Keep one."
    )
    tally.exclude("repeated labels", repeated)
    rows = rows[~repeated]
    return patient[rows], time[rows], label[rows]


def last_visit_by(visits: Visits, patient: Array, time: Array) -> Array:
    """For each pair of a patient and a time, the patient's last visit whose end was known by then, or BLANK."""
    ended = np.flatnonzero(~np.isnat(visits.discharged))
    moments, rank = np.unique(np.concatenate([known_at(visits.discharged[ended]), time]), return_inverse=True)
    # One sorted key of patient and time lets a single search serve all patients.
    keys = np.concatenate([visits.patient[ended], patient]).astype(np.int64) * len(moments) + rank
    last = np.append(ended, BLANK)[np.searchsorted(keys[: len(ended)], keys[len(ended) :], "right") - 1]
    return np.where(visits.patient[last] == patient, last, BLANK)
