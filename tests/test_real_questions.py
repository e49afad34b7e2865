"""Questions on the open data, against their known counts."""

import pandas as pd
import pytest
from helpers import cohort_of, config_of, counts_of

from mlrl.cohort.describe import samples_table
from mlrl.cohort.tasks import build_task
from mlrl.commands.common import LatestRecords

MEPS = ["task.at=year_end", "task.days=365", "task.min_age=0"]
REAL = {
    "meps": [
        (["task=admission", *MEPS], (106_973, 7_854)),
        (["task=diagnosis", "task.codes=[icd9:250,icd10:E11]", *MEPS], (98_862, 1_781)),
        (["task=admission", "task.require=[icd9:401,icd10:I10]", *MEPS], (13_108, 1_853)),
    ],
    "nhds": [(["task=hospital_mortality", "task.at=discharge"], (125_741, 2_705))],
    "nhanes": [(["task=mortality", "task.at=visit", "task.days=1826", "data.end=2019-01-01"], (44_991, 2_808))],
    "physionet2012": [(["task=hospital_mortality", "task.hours=48", "task.min_age=0"], (12_000, 1_707))],
}


@pytest.fixture(scope="module", params=REAL)
def extract(request):
    """Its name, and a reader that its tests share."""
    return request.param, LatestRecords()


def test_the_open_extracts_load_as_they_stand(real_data, extract):
    name, read = extract
    patients, visits, labels = {
        "meps": (146_963, 1_582_964, (106_973, 7_854)),
        "nhanes": (56_253, 56_253, (44_991, 2_808)),
        "nhds": (125_741, 125_741, None),
        "physionet2012": (12_000, 12_000, None),
    }[name]
    task = ["task=labels", f"task.path={real_data}/{name}/labels.csv.gz"] if labels else ["task=mortality_paper"]
    cohort = cohort_of("data=tables", f"data.path={real_data}/{name}", *task, read=read)
    assert (len(cohort.records.patients), len(cohort.records.visits)) == (patients, visits)
    if labels:
        assert counts_of(cohort) == labels
    else:
        assert cohort.records.visits.died.sum() == {"nhds": 2_705, "physionet2012": 1_707}[name]
    if name == "physionet2012":
        rows = pd.read_parquet(real_data / name / "measurements.parquet").drop_duplicates()
        assert len(cohort.records.measurements) == len(rows)


def test_the_real_questions_have_their_known_answers(real_data, extract):
    name, read = extract
    (overrides, counts), *others = REAL[name]
    cohort = cohort_of("data=tables", f"data.path={real_data / name}", *overrides, read=read)
    assert counts_of(cohort) == counts
    if (real_data / name / "labels.csv.gz").exists():
        labels = pd.read_csv(real_data / name / "labels.csv.gz", dtype=str)
        ours = samples_table(cohort)[list(labels)].astype(str)
        assert sorted(ours.itertuples(index=False)) == sorted(labels.itertuples(index=False))
    for overrides, counts in others:
        samples = build_task(config_of(*overrides)["task"]).samples(
            cohort.records, None, cohort.records.metadata.copy()
        )
        assert (len(samples), samples.label.sum()) == counts


@pytest.mark.parametrize(("source", "folder"), [("mimic4", "mimic4_demo"), ("meds", "mimic4_demo_meds")])
def test_the_demos_stays_have_their_known_answers(real_data, source, folder):
    data = [f"data={source}", f"data.path={real_data / folder}"]
    assert counts_of(cohort_of(*data, "task=hospital_mortality")) == (245, 14)
    assert counts_of(cohort_of(*data, "task=long_stay")) == (245, 91)
