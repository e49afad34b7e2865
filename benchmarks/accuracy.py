"""Make a table of docs/models.md. Every run has seed 0, and one that is finished is not repeated.

validation: the ensemble beside the bespoke script, with the test patients unread.
ideas: what each idea gains, without the test patients.
test: every model on the locked test patients.
"""

import argparse
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit
from studies import CHALLENGE, DEATHS, MEPS, NHANES, NHDS, PHYSIONET, READMISSIONS, WITH_A_LAYOUT, Run, Study

from mlrl.arrays import Array
from mlrl.evaluation.intervals import Scores, patient_resamples

STUDIES = [*WITH_A_LAYOUT, DEATHS, READMISSIONS]
MEMBERS = ["mlrl_plus", "lightgbm", "lr"]
METRICS = ("auroc", "auprc")
# Diabetes-130 also gets every other model. Those that have a search run with its best trial for the task.
UNSEARCHED = ["model=mlp", "model=bilstm", "model=bilstm_att", "model=med2vec", "model=deep_patient"]
OTHER_MODELS = {
    DEATHS: [
        "model=lightgbm model.lambda_l2=1 model.num_leaves=40",
        "model=retain optimizer.learning_rate=0.003 optimizer.weight_decay=0.3",
        "model=transformer model.code_dropout=0.05 model.dropout=0.3 model.layers=1 model.width=32 "
        "optimizer.learning_rate=0.0003 optimizer.weight_decay=0.3",
        *UNSEARCHED,
    ],
    READMISSIONS: [
        "model=lightgbm model.lambda_l2=1 model.min_data_in_leaf=10 model.num_leaves=40",
        "model=retain model.code_dropout=0.4 model.dropout=0.1 optimizer.learning_rate=0.0003",
        "model=transformer model.code_dropout=0.1 model.dropout=0.5 optimizer.weight_decay=1.0",
        *UNSEARCHED,
    ],
}
# An idea, the model and the study that show it, and the overrides that take it away.
IDEAS = [
    ("counts within windows, and recency", "lightgbm", MEPS, "model.windows=[] model.recency=false"),
    ("exact numbers", "lightgbm", MEPS, "data.detail=false"),
    ("the ICD tree", "lightgbm", NHDS, "model.hierarchy=false"),
    ("random thresholds", "lightgbm", PHYSIONET, "model.extra_trees=false"),
    ("recent results", "lightgbm", PHYSIONET, f"plugins={Path(__file__).with_name('no_recent_results.py')}"),
    ("counts on a log scale", "lr", MEPS, "model.log_counts=false"),
    ("full codes", "mlrl_plus", NHDS, "data.code_level=category"),
    ("the principal diagnosis and exact age", "mlrl_plus", NHDS, "data.detail=false data.code_level=full"),
    ("a penalty on code vectors", "mlrl_plus", NHDS, "model.l2=0"),
    ("vectors shared along the ICD tree", "mlrl_plus", NHDS, "model.sharing=0"),
    ("peaks and recent sums", "mlrl_plus", MEPS, "model.peaks=false"),
    ("further outcomes at every visit", "mlrl_plus", DEATHS, "model.auxiliary=0"),
    ("the outcome over other windows", "mlrl_plus", NHANES, "model.related=0"),
    ("a stay's length as an outcome", "mlrl_plus", PHYSIONET, "model.related=0"),
    ("a stay's destination as an outcome", "mlrl_plus", NHDS, "model.related=0"),
    ("smaller batches for a small cohort", "mlrl_plus", PHYSIONET, "model.min_steps=1"),
    ("dropout of tests", "mlrl_plus", PHYSIONET, "model.test_dropout=0"),
]
Draws = dict[str, Array]  # by metric: the observed value, and then its value in each resample of patients


def draws(samples: pd.DataFrame, risk: Iterable[float]) -> Draws:
    """Risks for the same samples get the same resamples, so their differences are paired."""
    scores = Scores(pd.factorize(samples["patient_id"])[0], samples["label"].to_numpy(bool), np.array(list(risk)))
    once_each = np.ones((len(scores.patients), 1), np.float32)
    parts = [scores.ranking(weights) for weights in (once_each, *patient_resamples(len(scores.patients)))]
    return {metric: np.concatenate([part[metric] for part in parts]) for metric in METRICS}


def draws_of(run: Run) -> Draws:
    predictions = run.predictions
    return draws(predictions, predictions["probability"])


def minus(first: Draws, second: Draws) -> Draws:
    return {metric: first[metric] - second[metric] for metric in METRICS}


def mean_of(several: Sequence[Draws]) -> Draws:
    return {metric: np.mean([one[metric] for one in several], 0) for metric in METRICS}


def figures(values: Draws, sign: str = "") -> str:
    return " / ".join(f"{values[metric][0]:{sign}.3f}" for metric in METRICS)


def with_intervals(difference: Draws) -> list[str]:
    """A cell for each metric."""
    ends = {metric: np.nanquantile(difference[metric][1:], [0.025, 0.975]) for metric in METRICS}
    return [f"{difference[metric][0]:+.4f} ({low:+.3f} to {high:+.3f})" for metric, (low, high) in ends.items()]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |", "|---" * len(header) + "|", sep="\n")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", end="\n\n", flush=True)


def finish(runs: Iterable[Run], data: Path, at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda run: run.finish(data), dict.fromkeys(runs)))


def validation_table(data: Path, bespoke: Path, out: Path) -> None:
    runs = [Run(study, "model=ensemble", out, "val", threads=2) for study in WITH_A_LAYOUT]
    finish(runs, data, at_once=1)
    ours, theirs = list(map(draws_of, runs)), [_bespoke(bespoke, run, "lightgbm") for run in runs]
    titles, times = [run.study.title for run in runs], [f"{run.seconds:.0f} s" for run in runs]
    lines = zip([*titles, "mean"], [*ours, mean_of(ours)], [*theirs, mean_of(theirs)], [*times, ""], strict=True)
    rows = [
        [title, figures(own), figures(rival), *with_intervals(minus(own, rival)), time]
        for title, own, rival, time in lines
    ]
    print_table(["data", "`ensemble`", "bespoke LightGBM", "AUROC difference", "AUPRC difference", "time"], rows)


def locked_tables(data: Path, bespoke: Path, out: Path) -> None:
    """An ensemble has both cores to itself. The other models run two at a time, on one thread each."""
    ensembles = {study: Run(study, "model=ensemble", out, "test", threads=2) for study in [*STUDIES, CHALLENGE]}
    runs = {name: {study: Run(study, f"model={name}", out, "test") for study in STUDIES} for name in [*MEMBERS, "mlrl"]}
    others = {study: [Run(study, words, out, "test") for words in chosen] for study, chosen in OTHER_MODELS.items()}
    finish(ensembles.values(), data, at_once=1)
    singles = [run for name in ["mlrl", *MEMBERS] for run in runs[name].values()]
    finish([*singles, *others[READMISSIONS], *others[DEATHS]], data, at_once=2)

    runs = {"ensemble": ensembles} | runs
    found = {f"`{name}`": {study: draws_of(own[study]) for study in STUDIES} for name, own in runs.items()}
    for name in ("lightgbm", "lr"):
        found[f"bespoke {name}"] = {study: _bespoke(bespoke, ensembles[study], name) for study in WITH_A_LAYOUT}
    rows = [[name, *(figures(own[s]) if s in own else "" for s in STUDIES)] for name, own in found.items()]
    best = [max(others[study], key=lambda run: run.result["test"]["auroc"]) for study in (DEATHS, READMISSIONS)]
    of_others = [f"{figures(draws_of(run))} (`{run.result['model']}`)" for run in best]
    sizes = [f"{len(labels):,} / {labels.sum():,}" for labels in (ensembles[s].predictions["label"] for s in STUDIES)]
    rows += [["the best of eight others", *[""] * len(WITH_A_LAYOUT), *of_others], ["samples / positives", *sizes]]
    print_table(["AUROC / AUPRC", *(study.title for study in STUDIES)], rows)

    _print_differences(found)
    times = [[f"`{name}`", *(f"{own[study].seconds:.0f} s" for study in STUDIES)] for name, own in runs.items()]
    print_table(["files to report", *(study.title for study in STUDIES)], times)
    _print_gains_of_the_ensemble(runs, found)
    test = ensembles[CHALLENGE].result["test"]
    print(f"{CHALLENGE.title}: recall {test['recall']:.4f}, precision {test['precision']:.4f}\n")


def _bespoke(folder: Path, run: Run, model: str) -> Draws:
    """The outside script's risks for the run's patients, who have one sample each."""
    risks = pd.read_parquet(folder / f"{run.study.folder}.parquet").astype({"patient_id": str}).set_index("patient_id")
    samples = run.predictions
    return draws(samples, risks.loc[samples["patient_id"], f"bespoke_{model}"])


def _print_differences(found: dict[str, dict[Study, Draws]]) -> None:
    def cells(differences: Sequence[Draws]) -> list[str]:
        return [cell for difference in differences for cell in with_intervals(difference)]

    models = ["`ensemble`", "`mlrl_plus`"]
    leads = {s: [minus(found[model][s], found["bespoke lightgbm"][s]) for model in models] for s in WITH_A_LAYOUT}
    rows = [[study.title, *cells(own)] for study, own in leads.items()]
    rows.append(["mean", *cells([mean_of(own) for own in zip(*leads.values(), strict=True)])])
    print_table(["less bespoke LightGBM", *(f"{model} {name.upper()}" for model in models for name in METRICS)], rows)


def _print_gains_of_the_ensemble(runs: dict[str, dict[Study, Run]], found: dict[str, dict[Study, Draws]]) -> None:
    """In two steps: to the plain mean of the single runs' log-odds, and from there to the ensemble."""
    averaging, cross_fitting = [], []
    for study in STUDIES:
        log_odds = np.mean([logit(runs[name][study].predictions["probability"]) for name in MEMBERS], 0)
        averaged = draws(runs["ensemble"][study].predictions, log_odds)
        averaging.append(figures(minus(averaged, mean_of([found[f"`{name}`"][study] for name in MEMBERS])), "+"))
        cross_fitting.append(figures(minus(found["`ensemble`"][study], averaged), "+"))
    rows = [["averaging the three, over their mean", *averaging], ["cross-fitting and weights", *cross_fitting]]
    print_table(["gain in AUROC / AUPRC", *(study.title for study in STUDIES)], rows)


def ideas_table(data: Path, out: Path) -> None:
    pairs = [
        (Run(study, f"model={model}", out, "development"), Run(study, f"model={model} {without}", out, "development"))
        for _, model, study, without in IDEAS
    ]
    finish((run for pair in pairs for run in pair), data, at_once=2)
    rows = [
        [idea, f"`{model}`", study.title, *with_intervals(minus(*map(draws_of, pair)))]
        for (idea, model, study, _), pair in zip(IDEAS, pairs, strict=True)
    ]
    print_table(["idea", "model", "data", "AUROC", "AUPRC"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["validation", "ideas", "test"])
    parser.add_argument("data", type=Path, help="the folder of meps, nhds, nhanes, physionet2012 and diabetes130")
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--bespoke", type=Path, help="the folder of the bespoke script's scores, a file for each")
    arguments = parser.parse_args()
    if arguments.table == "ideas":
        ideas_table(arguments.data, arguments.out)
    elif not arguments.bespoke:
        parser.error(f"{arguments.table} needs --bespoke")
    else:
        tables = validation_table if arguments.table == "validation" else locked_tables
        tables(arguments.data, arguments.bespoke, arguments.out)
