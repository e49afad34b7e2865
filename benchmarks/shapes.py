"""Write random records of a given shape, for timing only: shapes.py SHAPE SIZE PATH."""

import gzip
import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

# Visits for each patient, codes for each visit, and distinct codes.
SHAPES = {
    "usual": (2.65, 12, 900),
    "claims": (1.72, 8, 1_000),
    "many_codes": (2.65, 12, 50_000),
    "crowded_visits": (2.65, 300, 3_000),
    "one_long_history": (2.65, 12, 900),
    "long_histories": (50, 50, 3_000),
}
rng = np.random.default_rng(0)


def write_table(shape: str, visits: int, path: Path) -> None:
    per_patient, per_visit, distinct = SHAPES[shape]
    opens = rng.random(visits) < 1 / per_patient
    opens[: 2000 if shape == "one_long_history" else 3] = False
    patient, rows = np.cumsum(opens), np.arange(visits)
    admitted = np.datetime64("2000-01-01") + 20 * (rows - np.maximum.accumulate(rows * opens))
    died = np.roll(opens, -1) & (rng.random(visits) < 0.3)
    codes = pa.array([f"{'ABCDFGHIJK'[code % 10]}{code // 10:04}" for code in range(distinct)])
    by_visit = {"patient_id": patient, "visit_id": rows, "admitted": admitted, "discharged": admitted + 3, "died": died}
    table = pa.table(by_visit | {"death_date": pa.array(admitted + 3, mask=~died)}).take(np.repeat(rows, per_visit))
    pyarrow.csv.write_csv(table.append_column("code", codes.take(rng.permutation(len(table)) % distinct)), path)


def write_labs(rows: int, folder: Path) -> None:
    """MIMIC-III's layout, with 100 results for each stay and a third of them abnormal."""
    stay = np.arange(rows // 100)
    start = np.datetime64("2100-01-01T00:00:00") + rng.integers(0, 100 * 365 * 1440, len(stay)) * 60
    people = {"subject_id": stay, "gender": ["F"] * len(stay), "dob": start - 2 * 10**9, "dod": pa.nulls(len(stay))}
    stays = {
        "subject_id": stay,
        "hadm_id": stay,
        "admittime": start,
        "dischtime": start + 500_000,
        "hospital_expire_flag": stay % 9 == 0,
    }
    pyarrow.csv.write_csv(pa.table(people), folder / "patients.csv")
    pyarrow.csv.write_csv(pa.table(stays), folder / "admissions.csv")
    with gzip.open(folder / "labevents.csv.gz", "wb", compresslevel=1) as file:
        for part, chunk in enumerate(np.array_split(stay, 50)):
            visit = np.repeat(chunk, 100)
            results = {
                "hadm_id": visit,
                "itemid": rng.integers(50_000, 50_700, len(visit)),
                "charttime": start[visit] + 36_000 * rng.integers(0, 10, len(visit)),
                "valuenum": rng.integers(0, 999, len(visit)),
                "flag": pa.array(["", "", "abnormal"]).take(rng.integers(0, 3, len(visit))),
            }
            pyarrow.csv.write_csv(
                pa.table(results), text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=not part)
            )
            file.write(text.getvalue())


if __name__ == "__main__":
    name, size, target = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    write_labs(size, target) if name == "labs" else write_table(name, size, target)
