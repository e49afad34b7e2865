"""Tables as people save them, and the ICD rules."""

import contextlib
import gzip
import io

import pandas as pd
import pytest
from helpers import samples_of, table_cohort
from hypothesis import given
from hypothesis import strategies as st

from mlrl.errors import MlrlError
from mlrl.sources.chapters import chapter_of
from mlrl.sources.column import Column

CLEAN = """patient_id,visit_id,admitted,discharged,code,died,death_date
1,10,2020-01-02,2020-01-25,428.0,0,2020-03-04
1,10,2020-01-02,2020-01-25,V58.61,0,2020-03-04
1,11,2020-03-01,2020-03-04,038.9,1,2020-03-04
2,12,2020-02-03,2020-02-05,250.00,0,
"""
EXPECTED = {("1", "10"): (1, [["icd9:428", "icd9:V58"]]), ("2", "12"): (0, [["icd9:250"]])}
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"code": str}, parse_dates=["admitted", "discharged", "death_date"])
DATE_SPELLINGS = [
    "%d/%m/%Y",
    "%m/%d/%Y %H:%M",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%d-%b-%Y",
    "%B %d, %Y",
    "%Y%m%d",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%m/%d/%Y %I:%M %p",
    "%d%b%Y",
]
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "upper case": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "spaces": CLEAN.replace(",", " , ").replace("patient_id", "Patient ID"),
    "blank rows": CLEAN.replace("\n", "\n\n   \n,,,,,,\n"),
    "title": "Discharges, 2020\n\n" + CLEAN,
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "yes and no": FRAME.assign(died=["no", "No", "YES", "n"]),
    "floats": FRAME.astype({"died": float, "patient_id": float, "visit_id": float}),
    "moved and extra columns": FRAME.iloc[:, ::-1].assign(note='a "long",\nnote'),
    "a placeholder for never": FRAME.to_csv(index=False, na_rep="9999-12-31"),
    "death as a destination": FRAME.drop(columns="died").assign(discharged_to=["Home", "Home", "Expired", "Home"]),
    "NULL": FRAME.to_csv(index=False, na_rep="NULL"),
    "through a spreadsheet": FRAME.assign(code=["428", "V58.61", "38.9", "250"]),
    **{spelling: FRAME.to_csv(index=False, date_format=spelling) for spelling in DATE_SPELLINGS},
}


def tokens(tmp_path, codes, *overrides, **columns):
    frame = pd.DataFrame(
        {
            "patient_id": range(len(codes)),
            "code": codes,
            "admitted": "2020-01-01",
            "discharged": "2020-01-02",
            **columns,
        }
    )
    cohort = table_cohort(tmp_path, frame.assign(visit_id=frame["patient_id"]), "task=readmission", *overrides)
    return [" ".join(visits[0]) for _, visits in samples_of(cohort).values()]


@pytest.mark.parametrize("spelling", SAVED_AS)
def test_every_spelling_gives_the_clean_result(tmp_path, spelling):
    assert samples_of(table_cohort(tmp_path, SAVED_AS[spelling])) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)), ("a.parquet", FRAME.to_parquet())],
    ids=["gzip", "parquet"],
)
def test_other_containers_are_read_whole_or_refused(tmp_path, name, content):
    assert samples_of(table_cohort(tmp_path, content, name=name)) == EXPECTED
    with pytest.raises(MlrlError, match="damaged or cut off"):
        table_cohort(tmp_path, content[:-12], name=name)


def test_a_wide_table_with_its_own_names(tmp_path):
    text = (
        "MRN,visit_id,admitted,discharged,DX1,DX2,died,death_date\n1,10,2020-01-02,2020-01-25,4280,V5861,0,\n"
        "1,11,2020-03-01,2020-03-04,0389,,1,2020-03-04\n2,12,2020-02-03,2020-02-05,,25000,0,\n"
    )
    assert (
        samples_of(table_cohort(tmp_path, text, "data.columns.patient_id=MRN", "data.columns.code=[DX1,DX2]"))
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("table", "message", "remedy"),
    [
        (
            FRAME.replace(pd.Timestamp("2020-01-25"), pd.Timestamp("2020-01-05")).to_csv(date_format="%d/%m/%Y"),
            "data.day_first",
            "data.day_first=true",
        ),
        (
            CLEAN.replace("2,12,", "2,10,"),
            "'10' is a visit id of more than one patient",
            "data.visit_ids_per_patient=true",
        ),
        (
            FRAME.assign(code=["428", "V58", "38", "250"]),
            "'38' has lost its leading zeros.*data.pad_codes",
            "data.pad_codes=true",
        ),
        (FRAME.assign(code="V58.61"), "fits both.*data.icd_version", "data.icd_version=9"),
        (CLEAN.encode("utf-16"), "data.encoding", "data.encoding=utf-16"),
        (CLEAN.replace("code", "dx"), "no column code.*'dx'.*data.columns", "data.columns.code=dx"),
    ],
    ids=["day and month", "shared visit id", "zeros", "version", "encoding", "column"],
)
def test_an_ambiguous_table_names_the_setting_that_settles_it(tmp_path, table, message, remedy):
    with pytest.raises(MlrlError, match=message):
        table_cohort(tmp_path, table)
    assert [label for label, _ in samples_of(table_cohort(tmp_path, table, remedy)).values()] == [1, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN + "Total,,,,4,,\n", "column visit_id: a blank is no id"),
        (CLEAN.replace("2020-02-03", "2/3/20"), "column admitted: '2/3/20' is not a date"),
        (CLEAN.replace("2020-02-03", "43864"), "'43864' is not a date"),
        (CLEAN.replace("2020-02-03", "2020-02-30"), "'2020-02-30' is not a date"),
        (CLEAN.replace("250.00,0", "250.00,maybe"), "'maybe' is neither yes nor no"),
        (CLEAN.replace("V58.61,0", "V58.61,1"), "contradicts another row of visit '10'"),
        (CLEAN.replace("2,12", "1.23457E+11,12"), "an id that was rounded"),
        (CLEAN.replace("428.0", "V45.1").replace("250.00", "I50.9"), "'V45.1' fits both ICD-9 and ICD-10"),
        (CLEAN.replace("250.00", "250.00 401.9"), "more than a code"),
        (CLEAN.replace("250.00", "250,00"), "Expected 7 columns, got 8"),
        (CLEAN.replace("\n", ",\n").replace("428.0,0,2020-03-04,", '428.0,0,2020-03-04,"'), "quote"),
        (FRAME.assign(note=["<big", "", "", "cut 2<"]).to_csv(index=False).replace("<", '"'), "stray quote"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no column patient_id"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_broken_table_is_refused_by_name(tmp_path, table, message):
    with pytest.raises(MlrlError, match=message):
        table_cohort(tmp_path, table)


def test_leading_zeros_are_kept(tmp_path):
    assert tokens(tmp_path, ["042", "0042", "0414", "41400", "38.9"]) == [
        "icd9:042",
        "icd9:004",
        "icd9:041",
        "icd9:414",
        "icd9:038",
    ]
    with pytest.raises(MlrlError, match="leading zeros"):
        tokens(tmp_path, ["42", "42", "414", "41400"])
    for last in (25000, None):
        with pytest.raises(MlrlError, match="leading zeros"):
            table_cohort(tmp_path, FRAME.assign(code=[4280, 389, 389, last]).to_parquet(), name="a.parquet")


@pytest.mark.parametrize(
    ("level", "expected"),
    [("category", ["250", "V58", "E879"]), ("first3", ["250", "V58", "E87"]), ("full", ["25000", "V5861", "E8790"])],
)
def test_each_code_has_one_token_however_it_is_spelled(tmp_path, level, expected):
    found = tokens(tmp_path, ["250.00", "V58.61", "E879.0", "25000", "v5861 ", "E8790"], f"data.code_level={level}")
    assert found == [f"icd9:{code}" for code in expected] * 2


def test_versions_stay_apart_unless_mapped(tmp_path):
    codes, versions = ["E8790", "E8790", "A419", "Z999"], ["9", "10", "ICD-10", "10"]
    assert tokens(tmp_path, codes, icd_version=versions) == ["icd9:E879", "icd10:E87", "icd10:A41", "icd10:Z99"]
    (tmp_path / "map.txt").write_text("A419 0389 10111\nA419 99591 10112\nZ999 NoDx 11000\n")
    mapped = tokens(tmp_path, codes, f"data.icd_map={tmp_path / 'map.txt'}", icd_version=versions)
    assert mapped == ["icd9:E879", "icd10:E87", "icd9:038 icd9:995", "icd10:Z99"]


def test_a_visit_with_a_blank_code_stays_empty(tmp_path):
    assert tokens(tmp_path, ["4280", "", "nan", " ", "4019", "UNKNOWN"]) == ["icd9:428", "", "", "", "icd9:401", ""]


def test_numbers_in_any_plain_spelling():
    spellings = ["1070.25", "1070,25", "1,070.25", "1.070,25", "1 070,25", "1'070.25", "1.07025e3"]
    assert Column.of([*spellings, "1.070", "1 070"]).numbers().tolist() == [1070.25] * len(spellings) + [1.07, 1070]
    with pytest.raises(MlrlError, match="thousands or a decimal"):
        Column.of(["1,070"]).numbers()


def test_chapters():
    found = map(chapter_of, ["icd9:428", "icd10:I50", "icd9:E879", "icd10:E87", "icd10:D49", "icd9:V58", "drug:x"])
    assert list(found) == [
        "Circulatory",
        "Circulatory",
        "External causes",
        "Endocrine and metabolic",
        "Neoplasms",
        "Health status",
        None,
    ]


def test_asking_for_a_missing_feature_says_what_there_is(tmp_path):
    with pytest.raises(MlrlError, match=r"asks for labs.*It has: diagnoses, encounter"):
        table_cohort(tmp_path, CLEAN, "data.features=[diagnoses,labs]")
    with pytest.raises(MlrlError, match="tells how a stay ended"):
        table_cohort(tmp_path, CLEAN, "data.columns.encounter=[DIED]")


def test_a_visit_past_the_limit_is_refused(tmp_path):
    frame = FRAME.iloc[[0] * 2001].assign(code=range(10_000, 12_001))
    with pytest.raises(MlrlError, match="2,001 distinct tokens; the limit is 2,000"):
        table_cohort(tmp_path, frame, "data.code_level=full")


@given(
    st.from_regex(r"[0-9]{3}|V[0-9]{2}", fullmatch=True),
    st.from_regex(r"[0-9]{0,2}", fullmatch=True),
    st.booleans(),
    st.booleans(),
)
def test_any_icd9_code_gives_its_category(tmp_path, category, detail, dotted, lower):
    code = f" {category}{'.' if dotted and detail else ''}{detail}"
    assert tokens(tmp_path, [code.lower() if lower else code], "data.icd_version=9") == [f"icd9:{category}"]


@given(
    st.integers(0, 3),
    st.sampled_from(list(FRAME)),
    st.text(max_size=12) | st.from_regex(r"[-0-9./:EV ]{1,12}", fullmatch=True),
)
def test_an_odd_cell_is_refused_or_leaves_the_other_patient_alone(tmp_path, row, column, text):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype=str)
    frame.loc[row, column] = text
    untouched = ("2", "12") if row < 3 else ("1", "10")
    with contextlib.suppress(MlrlError):
        samples = samples_of(table_cohort(tmp_path, frame))
        assert column == "patient_id" or samples[untouched] == EXPECTED[untouched]


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.binary(max_size=4), st.sampled_from(["a.csv", "a.csv.gz"]))
def test_damaged_bytes_never_give_a_traceback_or_lose_a_visit_in_silence(tmp_path, start, length, inserted, name):
    content = CLEAN.encode()[:start] + inserted + CLEAN.encode()[start + length :]
    with contextlib.suppress(MlrlError):
        cohort = table_cohort(tmp_path, gzip.compress(content) if name.endswith("gz") else content, name=name)
        assert len(cohort.records.visits) >= 3
