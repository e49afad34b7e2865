"""The answer to a study's question, in up to three sentences."""

from mlrl.cohort.small_cells import patient_count
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation.intervals import Estimate
from mlrl.report.comparison import Comparison
from mlrl.report.rows import Row
from mlrl.report.text import interval, risk_text


def answer(comparison: Comparison) -> list[str]:
    lead = comparison.lead
    if not lead.has_estimates:
        who = "so few test patients that it means little" if lead.split == "test" else "the validation patients"
        metric = "a recall at 10" if lead.ranks_diagnoses else "an AUROC"
        return [f"{lead.label} had {metric} of {lead.mean(lead.headline):.3f} on {who}."]
    return [_discrimination(lead), *_against_the_best_rival(comparison), _at_its_threshold(lead)]


def _tested_text(row: Row) -> str:
    """As in `800 test patients`, or `1,200 test samples (800 patients)`."""
    tested = row.tested.once
    patients = patient_count(tested.patient)
    return (
        f"{len(tested):,} test samples ({patients:,} patients)"
        if len(tested) > patients
        else f"{patients:,} test patients"
    )


def threshold_text(row: Row) -> str:
    """Each run chooses its own, so several give a range."""
    thresholds = [run.result["threshold"] for run in row.runs]
    return " to ".join(dict.fromkeys([risk_text(min(thresholds)), risk_text(max(thresholds))]))


def _discrimination(lead: Row) -> str:
    label = lead.tested.once.label
    assert lead.auroc is not None
    folds = f" in {len(lead.test_sets)} folds" if len(lead.test_sets) > 1 else ""
    figure = f"{lead.label} had an AUROC of {lead.auroc.value:.3f} (95% interval {interval(lead.auroc)})"
    if lead.horizons:
        return (
            f"At {lead.horizons[-1]} days, {figure} on {_tested_text(lead)}{folds} whose outcome by then is known. "
            f"{label.sum():,} had it, which allowing for the censored is a risk of "
            f"{lead.tested.once.rate:.1%}."
        )
    return f"{figure} on {_tested_text(lead)}{folds}, {label.sum():,} ({label.mean():.1%}) of them with the outcome."


def _against_the_best_rival(comparison: Comparison) -> list[str]:
    """Against the clinical or outside score that comes closest or, with none, against the reference."""
    lead = comparison.lead
    scores = {row.label for row in comparison.rows if row.is_clinical_score} | {one.name for one in comparison.outside}
    backwards = {score.name for score in comparison.outside if score.counts_backwards}
    own = [one for one in comparison.differences if one.model == lead.label and one.against not in backwards]
    rivals = [difference for difference in own if difference.against in scores] or own
    if not rivals:
        return []
    closest = min(rivals, key=lambda difference: difference.auroc.value)
    rival = closest.against + (f", the best of the {len(rivals)} scores" if len(rivals) > 1 else "")
    gap, samples = closest.auroc, len(lead.tested.once)
    is_partial = any(score.name == closest.against and score.samples < samples for score in comparison.outside)
    where = "where it is known, " * is_partial
    return [f"That is {verdict(gap)} {rival}: {where}the difference is {gap.value:+z.3f} ({interval(gap, '+.3f')})."]


def verdict(gap: Estimate) -> str:
    if gap.low > 0:
        return "better than"
    return "worse than" if gap.high < 0 else "not clearly different from"


def _at_its_threshold(row: Row) -> str:
    shares = row.tested.at_threshold(row.tested.threshold)
    flagged, recall, precision = shares["flagged"], shares["recall"], shares["precision"]
    start = f"At its threshold, a risk of {threshold_text(row)}, it flagged"
    if not (flagged and precision):
        return f"{start} fewer than {SMALLEST_GROUP} patients."
    found = f" and found {recall.value:.0%} of the outcomes" if recall else ""
    return f"{start} {flagged.value:.1%} of them{found}; {precision.value:.0%} of those flagged had the outcome."
