"""Compare the labels of a readmission and of a new diagnosis with those of ACES, on MIMIC-IV as MEDS.

ACES needs an environment of its own: python -m venv aces && aces/bin/pip install es-aces
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from mlrl import api
from mlrl.report.console import cohort_text

HEART_FAILURE = "^DIAGNOSIS//ICD//(9//428|10//I50)"
STUDIES = {
    "readmission": (["task=readmission"], "^HOSPITAL_ADMISSION", 30, False),
    "heart_failure": (
        ["task=diagnosis", "task.at=discharge", "task.codes=[icd9:428,icd10:I50]"],
        HEART_FAILURE,
        365,
        True,
    ),
}


def aces_task(outcome: str, days: int, is_first: bool) -> dict[str, Any]:
    """At every discharge, with no rule but that an outcome which must be the first has not yet happened."""
    history = {
        "start": None,
        "end": "trigger",
        "start_inclusive": True,
        "end_inclusive": True,
        "index_timestamp": "end",
    }
    target = {"start": "trigger", "end": f"start + {days}d", "start_inclusive": False, "end_inclusive": True}
    return {
        "predicates": {
            "discharge": {"code": {"regex": "^HOSPITAL_DISCHARGE"}},
            "outcome": {"code": {"regex": outcome}},
        },
        "trigger": "discharge",
        "windows": {
            "history": history | ({"has": {"outcome": "(None, 0)"}} if is_first else {}),
            "target": target | {"label": "outcome"},
        },
    }


def aces_labels(program: Path, meds: Path, task: dict[str, Any]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.concat(map(pd.read_parquet, sorted((meds / "data").rglob("*.parquet")))).to_parquet(folder / "all.parquet")
        (folder / "study.yaml").write_text(yaml.safe_dump(task))
        keys = ["data.standard=meds", "data.path=all.parquet", "cohort_dir=.", "cohort_name=study"]
        subprocess.run([program.absolute(), *keys], cwd=folder, check=True, capture_output=True)
        found = pd.read_parquet(folder / "study.parquet")
    time = found["prediction_time"].astype("M8[s]")
    return pd.DataFrame({"patient_id": found["subject_id"].astype(str), "time": time, "aces": found["boolean_value"]})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("aces", type=Path, help="the program aces-cli")
parser.add_argument("meds", type=Path, help="the root of the MEDS data set")
arguments = parser.parse_args()
for study, (overrides, outcome, days, is_first) in STUDIES.items():
    ours = api.cohort("data=meds", f"data.path={arguments.meds}", "task.min_age=0", *overrides)
    theirs = aces_labels(arguments.aces, arguments.meds, aces_task(outcome, days, is_first))
    both = ours.samples.merge(theirs, on=["patient_id", "time"], how="outer", indicator="found")
    shared = both[both["found"] == "both"]
    differing = shared[shared["label"].astype(bool) != shared["aces"].astype(bool)]
    print(f"\n{study}: ACES has {len(theirs)} samples, {theirs['aces'].sum()} of them positive.")
    print(cohort_text(ours.description, table1=False))
    print(f"Both have {len(shared)} samples, and {len(differing)} of those have different labels.")
    print(pd.concat([differing, both[both["found"] != "both"]]).drop(columns="split").to_string(index=False))
