"""ICD's names and CMS's mapping, which need no file."""

import pandas as pd
import pytest
from helpers import CAUSE, planted_table
from test_table import tokens

from mlrl import api
from mlrl.cohort.code_levels import Equivalences
from mlrl.sources.icd_catalogue import cms_equivalences, icd_names


def test_codes_and_categories_have_their_own_titles():
    expected = {
        "icd9:401": "Essential hypertension",
        "icd9:V5861": "Long-term (current) use of anticoagulants",
        "icd10:I50": "Heart failure",
        "icd10:F00": "Dementia in Alzheimer disease",  # which only the WHO's edition has
        "icd10:I507": "Heart failure",
        "icd9proc:3615": "Single internal mammary-coronary artery bypass",
    }
    assert icd_names([*expected, "icd9:E87", "icd9proc:08", "drug:428", "<unknown>"]) == expected
    assert "radiotherapy" not in icd_names(["icd9:V58"])["icd9:V58"].lower()


def test_explanations_and_code_vectors_are_named(trained):
    model, table = api.load(trained("mlp")), planted_table(20)
    for found in (model.explain(table), model.embed(table)["codes"]):
        assert set(found.loc[found["code"] == CAUSE, "name"]) == {"Heart failure"}


def test_the_mapping_needs_no_file_and_takes_cut_and_newer_codes(tmp_path):
    found = tokens(tmp_path, ["A41.9", "I50", "E11", "I50.811", "U07.1"], "data.icd_map=true", "data.icd_version=10")
    assert found == ["icd9:038 icd9:995", "icd9:428", "icd9:250", "icd9:428", "icd10:U07"]
    assert Equivalences([("I509", "4289")]).of("icd10:I50", cut_codes_too=False) == []


def test_nearly_all_of_meps_is_named_and_mapped(real_data):
    rows = pd.read_csv(real_data / "meps/diagnoses.csv.gz", dtype=str).value_counts(["icd_version", "code"])
    codes = {f"icd{version}:{code}": count for (version, code), count in rows.items()}
    assert icd_names(codes).keys() == codes.keys()
    mapping = Equivalences(cms_equivalences())
    assert sum(count for code, count in codes.items() if mapping.of(code, True)) == pytest.approx(
        rows["10"].sum(), rel=0.001
    )
