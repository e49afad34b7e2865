"""A made-up hospital's extract of several files, in which a lab value decides the outcome."""

import numpy as np
import pandas as pd

LAYOUT = """
patients:
  file: people.csv
  columns: {patient_id: MRN, birth_date: DOB, death_date: DOD}
  groups: [race]
visits:
  file: stays.csv
  columns: {patient_id: MRN, visit_id: CSN, admitted: ADM, discharged: DIS}
  inputs: [DRG]
  categories: [DRG]
events:
  - {file: dx.csv, feature: diagnoses, separator: ";", columns: {code: ICD}}
  - {file: labs.csv, feature: measurements, columns: {code: TEST, value: RESULT, time: AT}}
"""


def planted_extract(patients=400, seed=0, prefix=""):
    """Everyone has one stay and the same tests. Those whose last creatinine is high die within 90 days."""
    rng, number = np.random.default_rng(seed), np.arange(patients)
    mrn, csn = [f"{prefix}p{n}" for n in number], [f"{prefix}v{n}" for n in number]
    admitted = pd.Timestamp("2020-01-01 08:00") + pd.to_timedelta(rng.integers(0, 700, patients), "D")
    creatinine = rng.lognormal(0, 0.4, patients).round(2)
    dies = creatinine * rng.lognormal(0, 0.05, patients) > 1.2
    death = (admitted + pd.Timedelta(days=30)).where(dies).normalize()
    people = {"MRN": mrn, "DOB": "1950-06-15", "sex": rng.choice(["F", "M"], patients), "DOD": death}
    stays = {"MRN": mrn, "CSN": csn, "ADM": admitted, "DIS": admitted + pd.Timedelta(days=3)}
    results = [
        ("Creatinine", 1, rng.lognormal(0, 0.4, patients).round(2), "mg/dL"),
        ("Creatinine", 50, creatinine, "mg/dL"),
        ("Na", 2, rng.integers(130, 148, patients), "mmol/L"),
        ("Nitrite", 2, rng.choice(["positive", "negative"], patients), None),
    ]
    labs = [
        pd.DataFrame(
            {"CSN": csn, "AT": admitted + pd.Timedelta(hours=hour), "TEST": test, "RESULT": value, "unit": unit}
        )
        for test, hour, value, unit in results
    ]
    return {
        "people": pd.DataFrame(people | {"race": rng.choice(["White", "Black"], patients)}),
        "stays": pd.DataFrame(stays | {"DRG": rng.choice(["064", "291"], patients)}),
        "dx": pd.DataFrame({"CSN": csn, "ICD": rng.choice(["428.0; 401.9", "250.00", "486;038.9"], patients)}),
        "labs": pd.concat(labs, ignore_index=True).astype({"RESULT": str}),
    }


def write_extract(folder, frames, layout=LAYOUT, **options):
    """`frames` may also hold the text of a file. Gives the overrides that read them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in frames.items():
        text = frame if isinstance(frame, str) else frame.to_csv(index=False, **options)
        (folder / f"{name}.csv").write_text(text)
    if layout:
        (folder / "layout.yaml").write_text(layout)
    return "data=tables", f"data.path={folder}"


def courses_of(cohort):
    """{(visit id or day, token): [first, last, lowest, highest, mean, count]}"""
    courses, steps, ids = cohort.tokens.selection.courses, cohort.tokens.steps, cohort.records.visits.id.to_pylist()
    days = np.datetime_as_string(steps.ended, "D").tolist()
    return {
        (days[step] if steps.visit[step] < 0 else ids[steps.visit[step]], courses.tokens[test].partition(":")[2]): [
            None if np.isnan(value) else float(f"{value:.6g}") for value in values
        ]
        for step, test, values in zip(courses.step, courses.test, courses.values, strict=True)
    }
