"""Ordinary files and machines are accepted."""

import json
import os
import sys
import unicodedata
from decimal import Decimal

import forked
import pandas as pd
import pytest
from helpers import TRAIN, cohort_of, labels_of, planted_table, quick, samples_of, table_cohort, table_overrides

from mlrl import api
from mlrl.errors import MlrlError
from mlrl.overrides import for_hydra

READMISSION = "task=readmission", "data.end=2030-01-01"


def tokens_of(cohort):
    return {visit: visits[-1] for (_, visit), (_, visits) in samples_of(cohort).items()}


def test_national_marks_and_mixed_versions(cases):
    marked = tokens_of(cohort_of("data=table", f"data.path={cases}/icd10_marks.csv", *READMISSION))
    assert (marked["11"], marked["21"]) == (["icd10:F00", "icd10:G30"], ["icd10:E11", "icd10:N08"])
    mixed = tokens_of(cohort_of("data=table", f"data.path={cases}/mixed_icd.csv", *READMISSION))
    assert mixed == {"11": ["icd9:428"], "12": ["icd10:I50"], "21": ["icd9:042"], "22": ["icd10:B20"]}


@pytest.mark.parametrize(
    ("spelling", "code"),
    {
        "I10X": "I10", "I10.X": "I10", "I64-": "I64", "J45.-": "J45", "E11.2-": "E112", "B96.2!": "B962",
        "J06.9 G": "J069", "M17.1 GR": "M171", "G30.1 †": "G301", "*F00.1": "F001", "E11.4+ G": "E114", "DI509": "I509",
        "R53.+1": "R53X1", "T07.XXXA": "T07XXXA", "E119": "E119",
    }.items(),
)  # fmt: skip
def test_a_mark_or_filler_changes_no_code(tmp_path, spelling, code):
    text = f"patient_id,visit_id,admitted,discharged,code\n1,1,2020-01-01,2020-01-02,{spelling}\n"
    assert tokens_of(table_cohort(tmp_path, text, "task=readmission", "data.code_level=full")) == {
        "1": [f"icd10:{code}"]
    }


def test_a_code_that_fits_both_versions_follows_its_visit(tmp_path):
    rows = [(1, "428.0"), (1, "V45.1"), (2, "I50.9"), (2, "V45.1")]
    text = "patient_id,visit_id,admitted,discharged,code\n" + "".join(
        f"{n},{n},2020-01-01,2020-01-02,{code}\n" for n, code in rows
    )
    assert tokens_of(table_cohort(tmp_path, text, "task=readmission")) == {
        "1": ["icd9:428", "icd9:V45"],
        "2": ["icd10:I50", "icd10:V45"],
    }


def test_a_repeated_omop_row_is_counted_and_a_differing_one_refused(cases, tmp_path):
    cohort = cohort_of("data=omop", f"data.path={cases}/omop_repeated_row", *READMISSION)
    assert labels_of(cohort) == {"11": 1, "12": 0}
    assert cohort.metadata.excluded["repeated rows of a visit"] == 1
    for path in (cases / "omop_repeated_row").iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("2020-03-19", "2020-03-20", 1))
    with pytest.raises(MlrlError, match="'12' is an id that stands in rows that differ"):
        cohort_of("data=omop", f"data.path={tmp_path}", *READMISSION)


@pytest.mark.parametrize("scale", ["1", "1.00", "1.000000000"])
def test_omop_tables_as_folders_of_parquet_parts_with_decimal_ids(cases, tmp_path, scale):
    for path in (cases / "omop_mixed_markers").iterdir():
        table, folder = pd.read_csv(path), tmp_path / path.stem
        for name in table.filter(like="_id"):
            table[name] = [Decimal(value) * Decimal(scale) for value in table[name]]
        folder.mkdir()
        (folder / "_SUCCESS").touch()
        for number, part in enumerate((table[:2], table[2:])):
            part.to_parquet(folder / f"part-{number}.snappy.parquet")
    found, expected = (
        samples_of(cohort_of("data=omop", f"data.path={folder}", "task=next_visit_mortality", "data.features=all"))
        for folder in (tmp_path, cases / "omop_mixed_markers")
    )
    assert len(found) == 3
    assert found == expected


def test_an_accent_has_one_spelling_and_a_spreadsheet_error_is_blank(tmp_path):
    table = planted_table(30)
    table["ward"] = [unicodedata.normalize(["NFC", "NFD"][row % 2], "Réa") for row in table.index]
    table["bmi"] = ["#DIV/0!" if row % 5 == 0 else "21.5" for row in table.index]
    tokens = table_cohort(tmp_path, table, "data.columns.encounter=[ward,bmi]").vocabulary.tokens
    assert sorted(token for token in tokens if token.startswith(("ward", "bmi"))) == ["bmi:any", "ward:réa"]


@pytest.mark.parametrize("folder", ["données", "year=2020", "O'Neil (copy), v2", "2020"])
def test_a_path_needs_no_quotes(tmp_path, monkeypatch, mlrl, folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / folder).mkdir()
    planted_table(300).rename(columns={"code": "Diagnóstico (CIE)"}).to_csv(tmp_path / folder / "v.csv", index=False)
    data = "data=table", f"data.path={folder}/v.csv", "data.columns.code=[Diagnóstico (CIE)]"
    mlrl("cohort", *data, f"out={folder}")
    api.train(*data, *quick("lr"), out=f"{folder}/run")
    mlrl("predict", f"run={folder}/run", *data[:2], f"out={folder}/risks.csv")
    assert len(pd.read_csv(tmp_path / folder / "risks.csv")) == 300


def test_quoting_leaves_hydras_own_syntax_alone(tmp_path, mlrl):
    plain = [
        "-m",
        "data.path=a.csv,b.csv",
        "data.fold=range(3)",
        "data.splits=null",
        "out='a b'",
        "data.features=[labs]",
    ]
    assert for_hydra(plain) == plain
    assert for_hydra(["-m", "data.path=é.csv,b.csv"]) == ["-m", "data.path='é.csv','b.csv'"]
    planted_table(300).to_csv(tmp_path / "é=1.csv", index=False)
    mlrl("train", "-m", *table_overrides(tmp_path / "é=1.csv"), *quick("lr"), f"hydra.sweep.dir={tmp_path}/résultats")
    assert (tmp_path / "résultats/report.html").exists()


@pytest.mark.parametrize(
    "slurm",
    [
        {"SLURM_NTASKS": "4"},
        {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"},
    ],
    ids=["4 tasks", "rank 1"],
)
def test_a_run_on_one_device_is_no_part_of_slurms_tasks(trained, planted_file, tmp_path, slurm):
    command = [*TRAIN, *table_overrides(planted_file), *quick("mlp"), f"hydra.run.dir={tmp_path}"]
    forked.run(command, env=os.environ | slurm)
    assert json.loads((tmp_path / "result.json").read_text())["test"] == trained("mlp").result["test"]


def test_the_key_of_a_wandb_server_with_a_port_is_found(tmp_path):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:9\n  login user\n  password {'0' * 40}\n")
    command = [sys.executable, "-c", "from mlrl.training.tracking import has_key; assert has_key()"]
    assert forked.run(command, env=os.environ | {"NETRC": str(tmp_path / "netrc")}).returncode == 0


def test_lightgbm_starts_no_threads_on_macos(trained, planted_file, tmp_path, monkeypatch):
    import lightgbm

    from mlrl.models import lightgbm as ours

    asked, train = [], lightgbm.train
    monkeypatch.setattr(ours, "sys", type("OnMacOS", (), {"platform": "darwin"}))
    monkeypatch.setattr(ours.torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(
        lightgbm,
        "train",
        lambda parameters, *rest, **more: asked.append(parameters) or train(parameters, *rest, **more),
    )
    run = api.train(*table_overrides(planted_file), *quick("lightgbm"), out=tmp_path)
    assert [parameters["num_threads"] for parameters in asked] == [1]
    assert run.result["test"]["auroc"] > 0.85
