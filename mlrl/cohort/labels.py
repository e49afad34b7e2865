"""The user's own labels."""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from mlrl.arrays import Array, run_starts
from mlrl.cohort.samples import Anchors
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK
from mlrl.sources.dates import parse_dates
from mlrl.sources.records import Metadata, Records
from mlrl.sources.scan import scan
from mlrl.sources.settings import UserPath
from mlrl.sources.source import Source
from mlrl.sources.times import end_of_day, is_date_only

LabelFile = UserPath | InstanceOf[pd.DataFrame] | None
COLUMNS = [("patient_id", "subject_id", "patient"), ("time", "prediction_time"), ("label", "boolean_value")]


def read_labels(given: LabelFile, records: Records, source: Source, tally: Metadata) -> tuple[Array, Array, Array]:
    """Each label's patient, time and value, ordered by patient and time. A date alone stands for the end of its day."""
    table = scan(given if isinstance(given, pd.DataFrame) else _files(given), COLUMNS, encoding=source.encoding)
    (time,) = parse_dates([table["time"]], source, tally)
    table["time"].check(np.isnat(time), "is no time. Fill it in or remove the row.")
    table["label"].check(~table["label"].filled, "is no label. Fill it in or remove the row.")
    time = np.where(table["time"].matches(r"\d:\d\d"), time, end_of_day(time))
    patient, label = table["patient_id"].ids().ids_in(records.patients.id), table["label"].flags()

    tally.exclude("labels of a patient who is not in the data", patient == BLANK)
    rows = np.lexsort((label, time, patient))
    rows = rows[patient[rows] != BLANK]
    if isinstance(given, pd.DataFrame) and is_date_only(time).all():
        _check_midnight_is_clear(records, patient[rows], time[rows])
    repeated = ~run_starts(patient[rows]) & ~run_starts(time[rows])
    table["patient_id"][rows].check(
        repeated & run_starts(label[rows]), "has two different labels at one time. Keep one."
    )
    tally.exclude("repeated labels", repeated)
    rows = rows[~repeated]
    return patient[rows], time[rows], label[rows]


def _check_midnight_is_clear(records: Records, patient: Array, time: Array) -> None:
    """pandas holds a date as its midnight, so in a frame that may mean the start of the day or all of it."""
    at_start, at_end = (Anchors.at_times(records, patient, moment).last for moment in (time, end_of_day(time)))
    if (at_start != at_end).any():
        raise MlrlError(
            f"Every time in labels is midnight, and {(at_start != at_end).sum():,} lie on the day of a discharge. To "
            "read that day's visits, give dates, as with labels['time'].dt.date. To stop before them, subtract a day."
        )


def _files(path: Path | None) -> list[Path]:
    if path is None or not path.exists():
        raise MlrlError(f"task.path={path} does not exist. Give a file of patient_id, time and label.")
    return (sorted(path.rglob("*.parquet")) if path.is_dir() else []) or [path]
