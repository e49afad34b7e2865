"""Make a table of docs/transfer.md from MEPS. A run that is finished is not repeated.

next: the next diagnoses, beside the two baselines.
transfer: models of the ICD-9 panels, updated on a few people of the ICD-10 panels, beside models of those people alone.
pretraining: admission with and without pretraining on the next diagnoses, by the number of labelled people.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from studies import MEPS

from mlrl import api
from mlrl.evaluation.rankings import RECALLS
from mlrl.report.console import table_text
from mlrl.results import Result
from mlrl.sources import build_source, read_records
from mlrl.stored import read_result

SEEDS, VALIDATING = (0, 1, 2), 500
ADMISSION, NEXT = MEPS.question.split(), ["task=next_diagnoses", "task.min_age=0"]
ICD9, ICD10 = "splits.csv.gz", "splits_icd10.csv.gz"


class Runs:
    """Runs on one reading of the files."""

    def __init__(self, folder: Path, out: Path) -> None:
        self.folder, self.out = folder, out.absolute()
        self.records = read_records(build_source({"name": "tables", "path": folder, "features": "all"}))
        self.out.mkdir(parents=True, exist_ok=True)

    def result(self, name: str, split: Path, *overrides: str) -> Result:
        if not (self.out / name / "result.json").exists():
            shutil.rmtree(self.out / name, ignore_errors=True)
            api.train(f"data.splits={split}", "logger=csv", *overrides, data=self.records, out=self.out / name)
        return read_result(self.out / name)

    def few(self, split_file: str, training: int, seed: int) -> Path:
        """A split with all test people, and a draw of the training and the validation people who have a label."""
        split = pd.read_csv(self.folder / split_file, dtype=str)
        labelled = pd.read_csv(self.folder / "labels.csv.gz", dtype=str)["patient_id"]
        shuffled = split[split["patient_id"].isin(labelled)].sample(frac=1, random_state=seed)
        sizes = {"train": training, "val": VALIDATING, "test": len(split)}
        path = self.out / f"{split_file.partition('.')[0]}-{training}-{seed}.csv"
        pd.concat(shuffled[shuffled["split"] == name][:size] for name, size in sizes.items()).to_csv(path, index=False)
        return path

    def pretrained(self, model: str, seed: int) -> Result:
        return self.result(f"next-{model}-{seed}", self.folder / ICD9, *NEXT, f"model={model}", f"seed={seed}")


def aurocs(results: Sequence[Result]) -> np.ndarray:
    return np.array([(result["test"] or {})["auroc"] for result in results])


def mean_and_range(values: np.ndarray, style: str = ".3f") -> str:
    return f"{values.mean():{style}} ({values.min():{style}} to {values.max():{style}})"


def next_diagnoses(runs: Runs, models: Sequence[str]) -> pd.DataFrame:
    tests = {model: runs.pretrained(model, 0)["test"] or {} for model in models}
    rows = tests | tests[models[0]]["baselines"]
    return pd.DataFrame({"": name} | {RECALLS[key]: f"{own[key]:.3f}" for key in RECALLS} for name, own in rows.items())


def transfer(runs: Runs, models: Sequence[str]) -> pd.DataFrame:
    rows = []
    for model in models:
        runs.result(f"icd9-{model}", runs.folder / ICD9, *ADMISSION, f"model={model}", "test=false")
        arms = {
            "updated on 1,000": (1000, f"init={runs.out / f'icd9-{model}'}"),
            "1,000 alone": (1000, f"model={model}"),
            "10,000 alone": (10_000, f"model={model}"),
        }
        results = {
            arm: [
                runs.result(f"{model}-{number}-{seed}", runs.few(ICD10, size, seed), *ADMISSION, start, f"seed={seed}")
                for seed in SEEDS
            ]
            for number, (arm, (size, start)) in enumerate(arms.items())
        }
        before = (results["updated on 1,000"][0]["before"]["test"] or {})["auroc"]
        cells = {arm: mean_and_range(aurocs(own)) for arm, own in results.items()}
        rows.append({"": model, "not updated": f"{before:.3f}", **cells})
    return pd.DataFrame(rows)


def pretraining(runs: Runs, models: Sequence[str]) -> pd.DataFrame:
    rows = []
    for model in models:
        for size in (1000, 5000, None):
            alone, pretrained = [], []
            for seed in SEEDS:
                runs.pretrained(model, seed)
                split = runs.few(ICD9, size, seed) if size else runs.folder / ICD9
                name, keys = f"{model}-{size or 'all'}-{seed}", [*ADMISSION, f"seed={seed}"]
                alone.append(runs.result(f"alone-{name}", split, *keys, f"model={model}"))
                pretrained.append(runs.result(f"after-{name}", split, *keys, f"init={runs.out}/next-{model}-{seed}"))
            without, after = aurocs(alone), aurocs(pretrained)
            cells = {"alone": mean_and_range(without), "pretrained": mean_and_range(after)}
            rows.append({"": model, "labels": size or "all", **cells, "gain": mean_and_range(after - without, "+.3f")})
    return pd.DataFrame(rows)


def main() -> None:
    tables = {"next": next_diagnoses, "transfer": transfer, "pretraining": pretraining}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("data", type=Path, help="the folder that holds meps/")
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    print(table_text(tables[arguments.table](Runs(arguments.data / "meps", arguments.out), arguments.models)))


if __name__ == "__main__":
    main()
