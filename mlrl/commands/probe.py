"""`mlrl probe`"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from omegaconf import DictConfig

from mlrl.analysis.probes import Classifier, probe
from mlrl.analysis.representations import represent
from mlrl.cohort.fingerprints import fingerprints, same_fingerprints
from mlrl.commands.common import LatestRecords, load_cohort, plain
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError, Settings
from mlrl.evaluation.metrics import metrics
from mlrl.evaluation.threshold import choose_threshold
from mlrl.files import write_table
from mlrl.models.base import Model
from mlrl.outputs import REPORT_OUTPUTS, check_outputs
from mlrl.report.comparison import compare
from mlrl.report.console import table_text
from mlrl.report.page import write_report
from mlrl.report.runs import Run, find_runs
from mlrl.report.tables import probe_table
from mlrl.scoring.saved import SavedModel
from mlrl.sources.settings import Names, UserPath
from mlrl.stored import read_run


class Arguments(Settings):
    runs: UserPath
    reference: str | None
    classifiers: list[Classifier]
    plugins: Names


def main(config: DictConfig) -> None:
    arguments = Arguments.parse(plain(config))
    check_outputs(arguments.runs, ["probes.csv", *REPORT_OUTPUTS])
    tested = [run for run in find_runs(arguments.runs) if run.result["test"] and not run.result.get("external")]
    tested = [run for run in tested if run.cohort()["target"] == "yes_or_no"]
    if not tested or not arguments.classifiers:
        raise MlrlError(
            f"Probing needs a classifier and a tested run of a yes-or-no question, and {arguments.runs} gives no such "
            "pair."
        )
    labelled = [
        (row.label, run)
        for comparison in compare(tested, arguments.reference)
        for row in comparison.rows
        for run in row.runs
    ]
    read, raw_done = LatestRecords(), set()
    rows: list[dict[str, Any]] = []
    # The raw counts are those of the first run with the same data keys, so runs without data.detail go first.
    for label, run in sorted(labelled, key=lambda pair: bool(pair[1].result["settings"].get("data.detail"))):
        saved = read_run(run.folder)["config"]
        cohort = load_cohort(saved, read)
        if not same_fingerprints(run.result, run.result["format"], fingerprints(cohort)):
            raise MlrlError(
                f"The data has changed since {run.folder} was trained, or a newer mlrl reads it differently. Restore "
                "it, or train again."
            )
        trained, result = SavedModel.load(run.folder), run.result
        # Samples lie no further from their last visit than those that the model learned from.
        tokenizer = cohort.tokenizer.model_copy(update={"days_since_visit": trained.card.tokenizer.days_since_visit})
        data, model = CohortDataModule(replace(cohort, tokenizer=tokenizer), 1, 0), trained.module
        name = " ".join(["raw", *(word for word in label.split()[1:] if not word.startswith(("model.", "optimizer.")))])
        raw = name, result["fingerprint"], result["split_fingerprint"], result["seed"]
        if raw not in raw_done:
            raw_done.add(raw)
            rows += _probe_all(name, None, run, data, saved["threshold"], arguments.classifiers)
        with torch.no_grad():
            has_vectors = model(next(data.val.batches())).patient is not None
        if has_vectors:
            rows += _probe_all(label, model, run, data, saved["threshold"], arguments.classifiers)
    probes = pd.DataFrame(rows)
    write_table(arguments.runs / "probes.csv", probes, private=any(run.result["private"] for run in tested))
    for _, alike in probes.groupby("fingerprint"):
        print(f"\n{table_text(probe_table(alike))}")
    print(f"Report: {write_report(arguments.runs, arguments.reference).path}")


def _probe_all(
    name: str, model: Model | None, run: Run, data: CohortDataModule, rule: str, classifiers: list[Classifier]
) -> Iterator[dict[str, Any]]:
    result = run.result
    print(f"Probing {name}, fold {result['fold']}, seed {result['seed']}", flush=True)
    _, val, test = splits = represent(model, [data.train, data.val, data.test], data.vocabulary)
    for classifier in classifiers:
        if classifier != "lstm" or test.held:
            val_probability, probability = probe(classifier, splits, data.vocabulary, result["seed"])
            yield {
                "representation": name,
                "classifier": classifier,
                "fold": result["fold"],
                "seed": result["seed"],
                "fingerprint": result["fingerprint"],
                **metrics(test.label, probability, choose_threshold(rule, val.label, val_probability)),
            }
