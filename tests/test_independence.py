"""A patient's samples depend on that patient's own records, and not on the format that they come in."""

import formats
import numpy as np
import pytest
from helpers import cohort_of
from hypothesis import given, settings
from hypothesis import strategies as st

from mlrl.commands.common import LatestRecords

TASKS = ["mortality", "readmission", "next_visit_mortality", "mortality_paper", "labels"]
patients = st.lists(formats.patient, min_size=1, max_size=3)


def samples_by_task(folder, source, patients, features):
    """{task: sorted (patient, visit, label, each visit's raw tokens and numbers)}. Bins are fitted on everyone."""
    folder.mkdir(exist_ok=True)
    data = [*formats.WRITERS[source](folder, formats.numbered(patients)), f"data.features={features}"]
    times = ["2020-01-03", "2020-01-03 12:00", "2020-02-04 00:00", "2020-06-01"]
    rows = [(number, time, number % 2) for number in range(1, 6) for time in times]
    formats.save(folder, labels=("patient_id time label", rows))
    found, reader = {}, LatestRecords()
    for task in TASKS[1:4] if source == "diabetes130" else TASKS:
        end = [] if source == "diabetes130" else ["data.end=2020-06-15"]
        labels = [f"task.path={folder}/labels.csv"] * (task == "labels")
        cohort = cohort_of(*data, *end, f"task={task}", *labels, read=reader)
        records, codes = cohort.records, cohort.tokens.selection
        entries = list(
            zip(codes.steps.visit[codes.step], codes.code.text().to_pylist(), np.nan_to_num(codes.value), strict=True)
        )

        def read(last, records=records, entries=entries):
            history = np.flatnonzero(records.visits.patient[: last + 1] == records.visits.patient[last])
            return [sorted({(token, number) for at, token, number in entries if at == visit}) for visit in history]

        found[task] = sorted(
            (int(records.patients.id[patient].as_py()), records.visits.id[last].as_py(), bool(label), read(last))
            for patient, last, label in zip(
                cohort.samples.patient, cohort.samples.last, cohort.samples.label, strict=True
            )
        )
    return found


@pytest.mark.parametrize("source", formats.WRITERS)
@settings(max_examples=10)
@given(others=patients, before=formats.patient, after=formats.patient)
def test_changing_one_patient_changes_no_others_samples_or_labels(tmp_path, source, others, before, after):
    features = "[diagnoses]" if source == "diabetes130" else "[diagnoses,demographics,encounter]"

    def of_the_others(changed):
        found = samples_by_task(tmp_path, source, [*others, changed], features)
        return {task: [sample for sample in samples if sample[0] != len(others) + 2] for task, samples in found.items()}

    assert of_the_others(before) == of_the_others(after)


@settings(max_examples=20)
@given(patients)
def test_a_table_omop_and_meds_give_the_same_samples_and_labels(tmp_path, drawn):
    table, omop, meds = (
        samples_by_task(tmp_path / source, source, drawn, "[diagnoses,drugs,demographics]")
        for source in ("table", "omop", "meds")
    )
    assert table["mortality"]
    assert omop == table
    assert meds == table
