"""What an entry of a code set matches, however it is spelled or saved."""

import pandas as pd
import pytest
from extracts import planted_extract, write_extract
from helpers import cohort_of

from mlrl import api
from mlrl.cohort.code_entries import entries_of
from mlrl.cohort.code_sets import doubts, events_in
from mlrl.errors import MlrlError

CODES = {
    "diagnoses": ["428.0", "038.9", "380.1", "E880.9", "I50.9", "I59", "I60.0", "I64", "I65.1"],
    "procedures": ["93458", "934"],
    "drugs": ["Metformin ER", "co-codamol", "insulin"],
}
RESULTS = [
    ("HbA1c", "6.5", "%"),
    ("HbA1c", "6.4", None),
    ("HbA1c IFCC", "48", None),
    ("K", "5.1", "mmol/L"),
    ("Creatinine", "2", "mg/dL"),
    ("Creatinine", "90", "µmol/L"),
    ("Nitrite", "pos", None),
    ("Nitrite", "negative", None),
    ("509", "1", "g"),
    ("5091", "2", None),
]


@pytest.fixture(scope="module")
def records():
    events = [{"feature": feature, "code": code} for feature, codes in CODES.items() for code in codes]
    events[3]["icd_version"] = "9"
    events += [{"feature": "measurements", "code": test, "value": value, "unit": unit} for test, value, unit in RESULTS]
    events += [
        {"feature": "encounter", "code": "BMI", "value": "31"},
        {"feature": "encounter", "code": "ward", "value": "ICU"},
    ]
    visit = {"patient_id": 1, "visit_id": 1, "admitted": "2020-01-01", "discharged": "2020-01-02"}
    return api.Records.from_frames(pd.DataFrame([visit]), pd.DataFrame(events).assign(visit_id=1))


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["icd9:428", "ICD-9: 428.x", "icd9cm:428*", "icd9:42", "icd9:390-459"], "icd9:4280"),
        (["icd9:038", "icd9:38.9", "icd9:001-139"], "icd9:0389"),
        (["icd9:e880"], "icd9:E8809"),
        (["icd10:I60-I64", "icd10:i60\u2013I64", "icd10:I60-icd10:I64", "icd10:I60.00-I64.9"], "icd10:I600 icd10:I64"),
        (["icd10:I50.X", "icd10:I50.-", "icd10:I50%"], "icd10:I509"),
        (["drug:Metformin", "drugs:metformin  er"], "drug:metformin er"),
        (["drug:co-codamol"], "drug:co-codamol"),
        (["procedure:934"], "procedure:934"),
        (["procedure:934*"], "procedure:934 procedure:93458"),
        (["measurement:hba1c>=6.5", "measurement:HbA1c ≥ 6.5%", "measurement:hba1c>6.4"], "measurement:hba1c 6.5"),
        (["measurement:k=5.1", "measurement:k<=5.1"], "measurement:k 5.1"),
        (["measurement:k<5.1"], ""),
        (["measurement:creatinine>1.5 mg/dL"], "measurement:creatinine 2"),
        (["measurement:nitrite=POS", "measurement:nitrite = positive"], "measurement:nitrite = positive"),
        (["measurement:509"], "measurement:509 1"),
        (["bmi>=30"], "bmi 31"),
        (["ward:ICU"], "ward:icu"),
    ],
)
def test_an_entry_matches_what_it_says(records, entries, expected):
    for entry in entries:
        events = events_in(entries_of([entry]), records)
        found = zip(events.code.text().to_pylist(), events.value, strict=True)
        assert " ".join(sorted(f"{code} {value:g}".removesuffix(" nan") for code, value in found)) == expected, entry


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (428, "needs its system"),
        ("icd9:", "needs its system"),
        ("icd9:I50", "is no icd9 code"),
        ("icd10:I60-64", "nor a range of two whole ones"),
        ("icd10:I64-I60", "ends before it begins"),
        ("icd9:1-139", "three digits or more"),
        ("measurement:hba1c>=6,5", "with a decimal point"),
        ("measurement:k>3<5", "needs one number"),
        ({"icd9": 428.0}, "no space after its colon"),
    ],
)
def test_an_entry_that_is_not_clear_is_refused(entry, message):
    with pytest.raises(ValueError, match=message):
        entries_of([entry])


@pytest.mark.parametrize("entry", ["measurement:creatinine>1.5", "measurement:creatinine>1.5 g/L"])
def test_a_bound_on_a_test_in_two_units_needs_one_of_them(records, entry):
    with pytest.raises(MlrlError, match="come in mg/dl and umol/l"):
        events_in([entry], records)


def test_what_matches_nothing_or_only_one_revision_is_named(records):
    notes = doubts({"codes": ["icd9:38", "icd9:999", "measurement:k>9", "drug:aspirin"]}, records)
    assert notes == [
        "In task.codes, nothing in this data matches icd9:999 or drug:aspirin.",
        "In task.codes, icd9:38 is every code that begins with 38, not 038.",
        "task.codes has icd9 entries but no icd10 entry, so it misses this data's icd10 codes.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "icd9:428\nicd10:I50\n",
        "\ufeffHeart failure\r\n\r\ncode;name\r\nicd9:428;Heart failure\r\n;\r\nicd10:I50;Heart failure\r\n",
        '# mine\n"icd9:428","Failure, of the heart"\n icd10:I50  # newer\nicd9:428',
        "icd9:428, icd10:I50\n",
        "name,code\nHF,icd9:428 # 3 kinds\nHF,icd10:I50\n",
    ],
)
def test_a_file_of_codes_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "codes.csv").write_text(text, encoding="utf-8", newline="")
    assert entries_of(str(tmp_path / "codes.csv")) == ("icd9:428", "icd10:I50")


def test_a_file_loses_no_part_of_an_entry(tmp_path):
    entries = ("admission type:emergency", "measurement:calcium, total>=10.5", "measurement:neutrophils #<0.5")
    (tmp_path / "codes.txt").write_text("\n".join(entries))
    assert entries_of(str(tmp_path / "codes.txt")) == entries
    (tmp_path / "codes.txt").write_text("condition:316139, Heart failure\ndrug:metformin # 500 mg")
    assert entries_of(str(tmp_path / "codes.txt")) == ("condition:316139", "drug:metformin")
    unclear = {
        "icd9 428\nicd10:I50": "needs its system",
        "measurement:k>5,5;high": "decimal point",
        "name,code,excludes\nHF,icd10:I50,icd10:I10": "codes in a second column",
    }
    for text, message in unclear.items():
        (tmp_path / "codes.txt").write_text(text)
        with pytest.raises(ValueError, match=message):
            entries_of(str(tmp_path / "codes.txt"))


def test_rules_use_full_codes_and_features_that_the_model_does_not_read(tmp_path):
    frames = planted_extract(60)
    data = [*write_extract(tmp_path, frames), "data.end=2030-01-01", "data.features=[demographics]"]
    cohort = cohort_of(*data, "task.require=['measurement:creatinine>=1.3']", "task.exclude=[icd9:401.9]")
    high = frames["labs"].query("TEST == 'Creatinine'").loc[lambda labs: labs["RESULT"].astype(float) >= 1.3, "CSN"]
    expected = set(high) - set(frames["dx"].query("ICD == '428.0; 401.9'")["CSN"])
    assert set(cohort.records.visits.id.take(cohort.samples.visit).to_pylist()) == expected
    assert cohort.vocabulary.fields == {"<unknown>", "age", "sex"}
