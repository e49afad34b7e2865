"""Made-up patients, and the same patients written in each source's format."""

from dataclasses import dataclass, replace

import pandas as pd
from helpers import write_meds
from hypothesis import strategies as st

START = pd.Timestamp("2020-01-01")
CODES = {"4280": 9, "25000": 9, "V5861": 9, "I509": 10, "E119": 10}
CONCEPTS = {code: 1000 + number for number, code in enumerate(CODES)}


@dataclass(frozen=True)
class Visit:
    admitted: pd.Timestamp
    discharged: pd.Timestamp | None
    inpatient: bool
    ending: str | None  # died, home, or nothing said
    codes: list[str]
    drugs: list[int]
    id: int = 0


@dataclass(frozen=True)
class Patient:
    visits: list[Visit]
    death: pd.Timestamp | None
    birth_year: int
    id: int = 0


def times(days):
    """A date, or a time on it. Few days, so that they often coincide."""
    return st.builds(lambda day, hour: pd.Timedelta(days=day, hours=hour), days, st.sampled_from([0, 0, 9, 15]))


@st.composite
def visits(draw):
    admitted = START + draw(times(st.sampled_from([0, 2, 4, 32, 34, 60, 94])))
    inpatient = draw(st.sampled_from([True, True, True, False]))
    discharged = admitted.normalize() + draw(times(st.sampled_from([2, 2, 2, 0, -3]))) if inpatient else admitted
    ongoing = inpatient and draw(st.integers(0, 7)) == 0
    ending = draw(st.sampled_from([None, None, "home", "home", "died"])) if inpatient and not ongoing else None
    codes = draw(st.lists(st.sampled_from(list(CODES)), min_size=1, max_size=2))
    return Visit(
        admitted,
        None if ongoing else discharged,
        inpatient,
        ending,
        codes,
        draw(st.lists(st.integers(1, 3), max_size=2)),
    )


patient = st.builds(
    Patient,
    st.lists(visits(), min_size=1, max_size=3),
    st.none() | times(st.sampled_from([2, 3, 4, 34, 36, 92, 96, 300])).map(START.__add__),
    st.sampled_from([1950, 1950, 1980, 2010]),
)
# So that every data set records a death, an admission and a drug, as each real one does.
WITNESS = Patient(
    [Visit(START, START + pd.Timedelta(days=1), True, "home", ["4280"], [1])], START + pd.Timedelta(days=9), 1950
)


def numbered(patients):
    """With the witness first, and ids that follow from each patient's place alone."""
    return [
        replace(
            one, id=number, visits=[replace(visit, id=10 * number + place) for place, visit in enumerate(one.visits)]
        )
        for number, one in enumerate([WITNESS, *patients], 1)
    ]


def text(time):
    return None if time is None else time.strftime("%Y-%m-%d" if time == time.normalize() else "%Y-%m-%d %H:%M")


def stays(patients):
    return [(one, visit) for one in patients for visit in one.visits]


def save(folder, **tables):
    for name, (columns, rows) in tables.items():
        pd.DataFrame(rows, columns=columns.split(), dtype=object).to_csv(folder / f"{name}.csv", index=False)
    return f"data.path={folder}"


def as_table(folder, patients):
    rows = [
        (p.id, f"{p.birth_year}-01-01", "F", text(p.death), v.id, text(v.admitted), text(v.discharged), v.inpatient,
         v.ending, code, CODES[code], drug)
        for p, v in stays(patients) for code in v.codes for drug in v.drugs or [None]
    ]  # fmt: skip
    columns = "patient_id birth_date sex death_date visit_id admitted discharged inpatient discharged_to code "
    columns += "icd_version drug"
    save(folder, visits=(columns, rows))
    return "data=table", f"data.path={folder}/visits.csv", "data.columns.drugs=[drug]"


def as_omop(folder, patients):
    def both(time):
        return (None, None) if time is None else (time.date(), time)

    destination = {"died": 4216643, "home": 8536, None: 0}
    vocabulary = {9: "ICD9CM", 10: "ICD10CM"}
    path = save(
        folder,
        person=("person_id gender_concept_id year_of_birth", [(p.id, 8532, p.birth_year) for p in patients]),
        death=("person_id death_date death_datetime", [(p.id, *both(p.death)) for p in patients if p.death]),
        visit_occurrence=(
            "visit_occurrence_id person_id visit_concept_id visit_start_date visit_start_datetime visit_end_date "
            "visit_end_datetime discharged_to_concept_id",
            [
                (
                    v.id,
                    p.id,
                    9201 if v.inpatient else 9202,
                    *both(v.admitted),
                    *both(v.discharged),
                    destination[v.ending],
                )
                for p, v in stays(patients)
            ],
        ),
        condition_occurrence=(
            "visit_occurrence_id condition_source_concept_id condition_start_date condition_type_concept_id",
            [(v.id, CONCEPTS[code], v.admitted.date(), 32817) for _, v in stays(patients) for code in v.codes],
        ),
        drug_exposure=(
            "visit_occurrence_id drug_concept_id drug_exposure_start_date",
            [(v.id, drug, v.admitted.date()) for _, v in stays(patients) for drug in v.drugs],
        ),
        concept=(
            "concept_id concept_name vocabulary_id concept_code",
            [(concept, code, vocabulary[CODES[code]], code) for code, concept in CONCEPTS.items()],
        ),
    )
    return "data=omop", path, "data.codes=icd"


def as_meds(folder, patients):
    events = []
    for p in patients:
        events += [(p.id, f"{p.birth_year}-01-01", "MEDS_BIRTH"), (p.id, None, "GENDER//F")]
        events += [(p.id, text(p.death), "MEDS_DEATH")] if p.death else []
    for p, v in stays(patients):
        events += [(p.id, text(v.admitted), "HOSPITAL_ADMISSION//URGENT", v.id)] if v.inpatient else []
        if v.inpatient and v.discharged:
            events.append((p.id, text(v.discharged), f"HOSPITAL_DISCHARGE//{v.ending or 'UNK'}", v.id))
        events += [(p.id, text(v.admitted), f"DIAGNOSIS//ICD//{CODES[code]}//{code}", v.id) for code in v.codes]
        events += [(p.id, text(v.admitted), f"MEDICATION//START//{drug}", v.id) for drug in v.drugs]
    return write_meds(folder, events)


def as_mimic(release):
    def write(folder, patients):
        flag = {"died": 1, "home": 0, None: None}
        path = save(
            folder,
            patients=(
                "subject_id gender dod dob anchor_year anchor_age",
                [(p.id, "F", text(p.death), f"{p.birth_year}-01-01", 2020, 2020 - p.birth_year) for p in patients],
            ),
            admissions=(
                "subject_id hadm_id admittime dischtime hospital_expire_flag",
                [(p.id, v.id, text(v.admitted), text(v.discharged), flag[v.ending]) for p, v in stays(patients)],
            ),
            diagnoses_icd=(
                "hadm_id icd_code icd_version",
                [
                    (v.id, code, CODES[code])
                    for _, v in stays(patients)
                    for code in v.codes
                    if CODES[code] == 9 or release == 4
                ],
            ),
        )
        return f"data=mimic{release}", path

    return write


def as_diabetes(folder, patients):
    rows = [
        (v.id, p.id, "Female", "[60-70)", 11 if v.ending == "died" else 1, "<30" if v.drugs else "NO",
         v.codes[0][1:3], "?", "?")
        for p, v in stays(patients)
    ]  # fmt: skip
    columns = "encounter_id patient_nbr gender age discharge_disposition_id readmitted diag_1 diag_2 diag_3"
    return "data=diabetes130", save(folder, diabetic_data=(columns, rows))


WRITERS = {
    "table": as_table,
    "omop": as_omop,
    "meds": as_meds,
    "mimic3": as_mimic(3),
    "mimic4": as_mimic(4),
    "diabetes130": as_diabetes,
}
