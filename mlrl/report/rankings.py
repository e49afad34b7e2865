"""The answer and the tables of task=next_diagnoses."""

import pandas as pd

from mlrl.evaluation.intervals import Estimate
from mlrl.evaluation.rankings import BASELINES, RECALLS, column_of, mean_recall
from mlrl.report import answer as of_risks
from mlrl.report.comparison import Comparison
from mlrl.report.rows import Row
from mlrl.report.text import estimate_text, with_spread
from mlrl.results import final_metrics

COMPARED = ("recall_at_10", "recall_at_30", "new_recall_at_10", "new_recall_at_30")  # as many as fit the page


def answer(comparison: Comparison) -> list[str]:
    lead = comparison.lead
    if not lead.has_intervals:
        return of_risks.answer(comparison)
    own = _recalls(lead)
    patients = own.index.get_level_values("patient_id").nunique()
    sentences: list[str] = []
    for metric, what in (
        ("recall_at_10", "of the next visit's categories"),
        ("new_recall_at_10", "of those new to the patient"),
    ):
        best = max(BASELINES, key=lambda name: own[column_of(name, metric)].mean())
        gap = _mean(own[metric] - own[column_of(best, metric)])
        if gap:
            sentences.append(
                f"{'It' if sentences else lead.label} had {own[metric].mean():.1%} {what} among its first ten. That is "
                f"{of_risks.verdict(gap)} {BASELINES[best]}: the difference is {estimate_text(gap, '+.1%')}."
            )
    return [*sentences, f"It was tested on {len(own):,} samples of {patients:,} patients."]


def performance_table(comparison: Comparison) -> pd.DataFrame:
    """The baselines are on the leading row's samples."""
    lead = comparison.lead
    metrics = [metric for metric in RECALLS if lead.has(metric)]
    records = [
        {"Model": row.label, "Runs": str(len(row.runs))}
        | {RECALLS[metric]: with_spread(row.mean(metric), row.spread(metric)) for metric in filter(row.has, metrics)}
        for row in comparison.with_earlier_models
    ]
    for name, words in BASELINES.items():
        figures = pd.DataFrame(final_metrics(run.result)["baselines"][name] for run in lead.runs)
        cells = {RECALLS[metric]: f"{figures[metric].mean():.3f}" for metric in metrics}
        records.append({"Model": words, "Runs": "baseline", **cells})
    return pd.DataFrame(records)


def differences_table(comparison: Comparison) -> pd.DataFrame:
    """Each row against the baselines, the model that it started from, and the leading row."""
    records, lead = [], comparison.lead
    for row in (row for row in comparison.rows if row.has_intervals):
        own = _recalls(row)
        rivals = {words: {key: own[column_of(name, key)] for key in COMPARED} for name, words in BASELINES.items()}
        others = [other for other in (row.before, lead) if other and other is not row and other.has_intervals]
        rivals |= {other.label: _recalls(other) for other in others}
        for words, theirs in rivals.items():
            cells = {RECALLS[key]: estimate_text(_mean(own[key] - theirs[key]), "+.3f") for key in COMPARED}
            records.append({"Model": row.label, "Against": words, **cells})
    return pd.DataFrame(records)


def _recalls(row: Row) -> pd.DataFrame:
    """By test sample: the row's and the baselines'."""
    columns = [*RECALLS, *(column_of(name, key) for name in BASELINES for key in RECALLS)]
    return row.by_sample(row.predictions[columns])


def _mean(by_sample: pd.Series) -> Estimate | None:
    return mean_recall(by_sample, by_sample.index.get_level_values("patient_id"))
