"""Time and peak memory for the same synthetic lab results in four sources.

The rows come in random order, which is the hardest to sort. A tenth name no visit, and a fiftieth are in words.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from processes import MLRL, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=50_000_000)
parser.add_argument("--visits", type=int, default=200_000)
parser.add_argument("--tests", type=int, default=40, help="fewer tests or visits mean more results of one in a visit")
parser.add_argument("--sources", nargs="+", default=["tables", "mimic4", "omop", "meds"])
parser.add_argument("--keep", type=Path, help="a folder to keep the files in, and to take them from next time")
arguments = parser.parse_args()

ROWS_AT_ONCE, DAY = 500_000, 86_400
VISIT = np.arange(arguments.visits)
PATIENT = VISIT // 4
PATIENTS = np.unique(PATIENT)
ADMITTED = np.datetime64("2010-01-01T08:00:00") + (PATIENT % 1000 + VISIT % 4 * 25) * DAY
DISCHARGED = ADMITTED + 5 * DAY
Columns = dict[str, object]
READ = """
import sys
from mlrl.sources import build_source
source = build_source({"name": sys.argv[1], "path": sys.argv[2], "features": "measurements"})
print(len(source.read().measurements))
"""


def results() -> Iterator[dict[str, pa.Array]]:
    rng = np.random.default_rng(0)
    for start in range(0, arguments.rows, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, arguments.rows - start)
        visit, in_words = rng.integers(0, len(VISIT), count), rng.random(count) < 0.02
        number = pa.array(rng.lognormal(1, 1, count).round(2), mask=in_words)
        yield {
            "patient": pa.array(PATIENT[visit]),
            "visit": pa.array(visit, mask=rng.random(count) < 0.1),
            "time": pa.array(ADMITTED[visit] + rng.integers(-DAY // 2, 5 * DAY, count)),
            "test": pa.array(50_000 + rng.integers(0, arguments.tests, count)),
            "number": number,
            "text": number.cast(pa.string()).fill_null("negative"),
            "unit": pa.repeat("mg/dL", count),
        }


def write_csv(path: Path, parts: Iterator[Columns] | list[Columns]) -> None:
    with path.open("wb") as file:
        for number, columns in enumerate(parts):
            options = pyarrow.csv.WriteOptions(include_header=not number, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def renamed(**headings: str) -> Iterator[Columns]:
    return ({heading: part[name] for heading, name in headings.items()} for part in results())


def as_tables(folder: Path) -> None:
    visits = {"patient_id": PATIENT, "visit_id": VISIT, "admitted": ADMITTED, "discharged": DISCHARGED}
    write_csv(folder / "visits.csv", [dict(visits)])
    labs = renamed(patient_id="patient", visit_id="visit", time="time", code="test", value="text", unit="unit")
    write_csv(folder / "labs.csv", labs)
    (folder / "layout.yaml").write_text("visits: {file: visits.csv}\nevents: [{file: labs.csv, feature: measurements}]")


def as_mimic4(folder: Path) -> None:
    same = {"gender": "F", "dod": "", "anchor_year": 2010, "anchor_age": 60}
    patients = {name: pa.repeat(value, len(PATIENTS)) for name, value in same.items()}
    write_csv(folder / "patients.csv", [{"subject_id": PATIENTS, **patients}])
    stays = {"subject_id": PATIENT, "hadm_id": VISIT, "admittime": ADMITTED, "dischtime": DISCHARGED}
    write_csv(folder / "admissions.csv", [{**stays, "hospital_expire_flag": 0 * VISIT}])
    times = {"charttime": "time", "storetime": "time"}
    values = {"value": "text", "valuenum": "number", "valueuom": "unit"}
    write_csv(
        folder / "labevents.csv", renamed(subject_id="patient", hadm_id="visit", itemid="test", **times, **values)
    )


def as_omop(folder: Path) -> None:
    people = {"person_id": PATIENTS, "gender_concept_id": 0 * PATIENTS + 8532, "year_of_birth": 0 * PATIENTS + 1950}
    write_csv(folder / "person.csv", [dict(people)])
    visits: Columns = {"visit_occurrence_id": VISIT, "person_id": PATIENT, "visit_concept_id": 0 * VISIT + 9201}
    for name, times in (("visit_start", ADMITTED), ("visit_end", DISCHARGED)):
        visits |= {f"{name}_date": times.astype("M8[D]"), f"{name}_datetime": times}
    write_csv(folder / "visit_occurrence.csv", [visits])
    ids = {"person_id": "patient", "visit_occurrence_id": "visit", "measurement_concept_id": "test"}
    values = {"value_as_number": "number", "value_source_value": "text", "unit_source_value": "unit"}
    write_csv(
        folder / "measurement.csv", renamed(measurement_date="time", measurement_datetime="time", **ids, **values)
    )


def as_meds(folder: Path) -> None:
    (folder / "data").mkdir()
    for code, times in (("HOSPITAL_ADMISSION", ADMITTED), ("HOSPITAL_DISCHARGE", DISCHARGED)):
        stays = {"subject_id": PATIENT, "time": times, "code": pa.repeat(code, len(VISIT)), "hadm_id": VISIT}
        pq.write_table(pa.table(stays), folder / f"data/{code}.parquet")
    for number, part in enumerate(results()):
        code = pc.binary_join_element_wise("LAB", part["test"].cast(pa.string()), part["unit"], "//")
        labs = {"subject_id": part["patient"], "time": part["time"], "code": code, "hadm_id": part["visit"]}
        values = {"numeric_value": part["number"].cast(pa.float32()), "text_value": part["text"]}
        pq.write_table(pa.table(labs | values), folder / f"data/{number}.parquet")


WRITERS: dict[str, Callable[[Path], None]] = {
    "tables": as_tables,
    "mimic4": as_mimic4,
    "omop": as_omop,
    "meds": as_meds,
}
print("| source | to Records | `mlrl cohort` |\n|---|---|---|")
with tempfile.TemporaryDirectory() as scratch:
    for source in arguments.sources:
        folder = (arguments.keep or Path(scratch)) / source
        if not folder.exists():
            folder.mkdir(parents=True)
            WRITERS[source](folder)
        read = timed(sys.executable, "-c", READ, source, folder)
        assert read.figures > 0.99 * arguments.rows, "only repeated rows may be left out"
        cohort = timed(
            *MLRL, "cohort", f"data={source}", f"data.path={folder}", "data.features=measurements", "task=readmission"
        )
        cells = (f"{run.seconds:.0f} s, {run.gigabytes:.2f} GB" for run in (read, cohort))
        print(f"| `{source}` | {' | '.join(cells)} |", flush=True)
        if not arguments.keep:
            shutil.rmtree(folder)
