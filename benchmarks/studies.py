"""The real questions on which models are compared, their splits, and running one model on one of them."""

import json
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from processes import MLRL, timed

DIABETES_ARCHIVE = "diabetes130/dataset_diabetes.zip"
# Whom a run scores: the locked split's test or validation patients, or those who validate in the development split.
Scored = Literal["test", "val", "development"]


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    folder: str  # of its data
    question: str  # as overrides
    split_file: str = "splits.csv.gz"

    def source(self, data: Path) -> list[str]:
        if self.folder == "diabetes130":
            return ["data=diabetes130", f"data.path={data / DIABETES_ARCHIVE}", "data.features=all"]
        return ["data=tables", f"data.path={data / self.folder}"]

    def locked_split(self, data: Path) -> pd.DataFrame:
        """Diabetes-130 comes with none, so its patients whose number ends in 0, 1 or 2 are tested."""
        if self.folder != "diabetes130":
            return pd.read_csv(data / self.folder / self.split_file, dtype=str)
        with zipfile.ZipFile(data / DIABETES_ARCHIVE) as archive:
            (member,) = (name for name in archive.namelist() if name.endswith("diabetic_data.csv"))
            ids = pd.read_csv(archive.open(member), dtype=str, usecols=["patient_nbr"])["patient_nbr"].drop_duplicates()
        return pd.DataFrame({"patient_id": ids, "split": np.where(ids.str.endswith(("0", "1", "2")), "test", "train")})

    def development_split(self, data: Path) -> pd.DataFrame:
        """Without the test patients. A quarter of the training patients validate too, to tell small gains apart."""
        split = self.locked_split(data).query("split != 'test'")
        moved = np.random.default_rng(0).random(len(split)) < 0.25
        return split.assign(split=np.where(moved, "val", split["split"]))


IN_48_HOURS = "task=hospital_mortality task.hours=48 task.min_age=0"
MEPS = Study("meps", "MEPS", "meps", "task=admission task.at=year_end task.days=365 task.min_age=0")
NHDS = Study("nhds", "NHDS", "nhds", "task=hospital_mortality task.at=discharge")
NHANES = Study("nhanes", "NHANES", "nhanes", "task=mortality task.at=visit task.days=1826 data.end=2019-01-01")
PHYSIONET = Study("physionet2012", "PhysioNet", "physionet2012", IN_48_HOURS)
CHALLENGE = Study("challenge", "PhysioNet, set A alone", "physionet2012", IN_48_HOURS, "splits_challenge.csv.gz")
DEATHS = Study("deaths", "Diabetes-130, death", "diabetes130", "task=next_visit_mortality")
READMISSIONS = Study("readmissions", "Diabetes-130, readmission", "diabetes130", "task=readmission")
WITH_A_LAYOUT = [MEPS, NHDS, NHANES, PHYSIONET]


@dataclass(frozen=True)
class Run:
    """One `mlrl train` command in a folder of its own. A finished one is never repeated."""

    study: Study
    overrides: str
    out: Path
    scored: Scored
    threads: int = 1

    @property
    def folder(self) -> Path:
        name = "_".join(Path(word).name for word in self.overrides.translate(str.maketrans("=", "-", "[]")).split())
        return self.out / self.scored / self.study.name / name[:200]

    @property
    def _timing(self) -> Path:
        return self.folder / "timing.json"

    def finish(self, data: Path) -> None:
        if self._timing.exists():
            return
        split = self.study.development_split(data) if self.scored == "development" else self.study.locked_split(data)
        shutil.rmtree(self.folder, ignore_errors=True)  # or only the rest of an interrupted run would be timed
        self.folder.mkdir(parents=True)
        split.to_csv(self.folder / "patients.csv", index=False)
        testing = {"test": "test=true", "val": "test=false", "development": "data.fold=none"}[self.scored]
        splitting = [f"data.splits={self.folder / 'patients.csv'}", testing]
        overrides = [*self.study.source(data), *self.study.question.split(), *splitting, *self.overrides.split()]
        folder = f"hydra.run.dir={self.folder / 'run'}"
        command = timed("env", f"OMP_NUM_THREADS={self.threads}", *MLRL, "train", *overrides, "logger=csv", folder)
        self._timing.write_text(json.dumps({"seconds": command.seconds, "gigabytes": command.gigabytes}))

    @property
    def seconds(self) -> float:
        """From the raw files to the report."""
        return json.loads(self._timing.read_text())["seconds"]

    @property
    def result(self) -> dict:
        return json.loads((self.folder / "run/result.json").read_text())

    @property
    def predictions(self) -> pd.DataFrame:
        table = pd.read_parquet(self.folder / "run/predictions.parquet")
        return table[table["split"] == ("test" if self.scored == "test" else "val")].reset_index(drop=True)
