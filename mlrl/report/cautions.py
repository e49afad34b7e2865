"""What a reader of some results should be wary of."""

from collections.abc import Iterator, Sequence

import numpy as np

from mlrl.cohort.small_cells import patient_count
from mlrl.cohort.splits import FOLDS
from mlrl.evaluation.intervals import Estimate
from mlrl.report.comparison import Comparison
from mlrl.report.group_counts import shown_groups
from mlrl.report.rows import Row
from mlrl.report.text import estimate_text
from mlrl.results import Result
from mlrl.wording import listed

CALIBRATED_WITHIN = 1.2  # a ratio, for observed over expected and for the slope
GROUP_CALIBRATED_WITHIN, GROUP_AUROC_WITHIN = 1.5, 0.05
ENOUGH_EVENTS = 100  # the usual least for testing a model, and no more than enough for training one
MOST_GROUPS_NAMED = 4
MOSTLY_CENSORED = 0.5
TOO_GOOD = 0.995  # an AUROC


def run_cautions(results: Sequence[Result]) -> list[str]:
    """The sentences that must stand beside the figures of these runs, wherever they are shown."""
    unconverged = sorted({name for result in results for name in _unconverged(result)})
    is_final = all(result["fold"] == "none" for result in results)
    recalibration = (
        "" if any(result["settings"].get("update") == "recalibrate" for result in results) else ", recalibration"
    )
    intervals = ((result["test_ci"] or {}).get("horizons", {}).items() for result in results)
    sparse = list(dict.fromkeys(days for own in intervals for days, ends in own if not ends))
    notes = {
        "Synthetic data: these figures say nothing about real patients.": any(
            result["synthetic"] for result in results
        ),
        f"Smoke test: fewer than ten validation or test patients of one outcome, so no interval{recalibration} or "
        "ranking.": any(result["smoke_test"] for result in results),
        "Private: these figures may describe fewer than 11 patients, so their files are not to be shared.": any(
            result["private"] for result in results
        ),
        f"Too few events for intervals at {', '.join(sparse)} days, so the figures there mean little.": sparse,
        "Validation figures: the test patients were not read.": not results[0]["test"] and not is_final,
        "Validation figures: a final model has no test patients. Report the test figures of other runs.": is_final,
        f"Not converged, as training ended while it could still improve: {', '.join(unconverged)}.": unconverged,
    }
    return [note for note, applies in notes.items() if applies]


def comparison_cautions(comparison: Comparison) -> list[str]:
    """`run_cautions`, and what makes the rows or the outside scores hard to compare."""
    learned = [row for row in comparison.rows if not row.is_clinical_score]
    detailed = sorted({row.label for row in learned if row.first["settings"].get("data.detail")})
    others = {row.label for row in learned} - set(detailed)
    found = run_cautions([run.result for row in comparison.rows for run in row.runs])
    # Where a model ran both ways, its labels say so already.
    if detailed and others and not any("data.detail" in label for label in (*detailed, *others)):
        found.append(
            f"Only {', '.join(detailed)} read full codes, the principal diagnosis and exact numbers. For equal inputs, "
            "set data.detail for all."
        )
    found += [
        f"Lower values of {score.name} go with the outcome here. If it counts the other way, give its negative."
        for score in comparison.outside
        if score.counts_backwards
    ]
    found += [
        f"{score.name} all but gives the outcome. Check that it is a score, and not the outcome itself."
        for score in comparison.outside
        if score.auroc.value > TOO_GOOD
    ]
    return found


def report_cautions(comparison: Comparison) -> list[str]:
    """All of the above, the notes on the data, and the weaknesses of the leading row."""
    lead = comparison.lead
    notes = dict.fromkeys(note for row in comparison.rows for note in row.cohort["notes"])
    of_test = [*_of_the_test(lead), *_of_calibration(lead), *_of_groups(comparison)] if lead.has_estimates else []
    found = [*comparison_cautions(comparison), *_of_training(lead), *of_test, *notes]
    if lead.has_estimates and lead.horizons:
        found += _of_censoring(lead)
    if lead.has_intervals and not lead.first.get("external"):
        found.append("The test patients come from the same source as the training patients. Validate it elsewhere too.")
    return found


def _unconverged(result: Result) -> list[str]:
    if members := result.get("members"):
        return [f"{member['member']} in the {result['model']}" for member in members if not member["converged"]]
    return [] if result["converged"] else [result["model"]]


def _of_training(row: Row) -> Iterator[str]:
    if row.first.get("external") or row.is_clinical_score or row.ranks_diagnoses or not row.cohort["sizes"]:
        return
    if row.is_updated:  # which has learned from other events too
        return
    events, predictors = row.cohort["sizes"]["train"]["positives"], row.cohort["predictors"]
    if events < max(ENOUGH_EVENTS, predictors):
        yield (
            f"Too few events for the model: {row.label} learned from {events:,} events, and has {predictors:,} "
            "predictors. Other training patients could give quite different risks."
        )


def _of_the_test(row: Row) -> Iterator[str]:
    events = patient_count(row.tested.patient[row.tested.label])
    if events < ENOUGH_EVENTS:
        remedy = " Testing every fold gives more." if row.has_folds and len(row.test_sets) < FOLDS else ""
        yield f"Few events: only {events} different test patients had the outcome, so figures are imprecise.{remedy}"
    if row.auroc and row.auroc.low <= 0.5:
        yield f"{row.label} cannot be told from chance, as the interval of its AUROC reaches down to 0.5 or less."


def _of_censoring(row: Row) -> Iterator[str]:
    followed = 1 / np.max(row.tested.weight)
    if followed < MOSTLY_CENSORED:
        yield (
            f"Heavy censoring: the chance of being followed for all {row.horizons[-1]} days is {followed:.0%}. The "
            "figures assume that those who left earlier were like those who stayed."
        )


def _of_calibration(row: Row) -> Iterator[str]:
    ratio, slope = row.calibration["observed_over_expected"], row.calibration.get("slope")
    if _is_clearly_off(ratio, CALIBRATED_WITHIN):
        yield (
            f"Poor calibration: the risks are too {'low' if ratio.value > 1 else 'high'}. Observed over expected "
            f"outcomes is {estimate_text(ratio, '.2f')}."
        )
    if slope and _is_clearly_off(slope, CALIBRATED_WITHIN):
        yield (
            f"Poor calibration: the risks are too {'close together' if slope.value > 1 else 'extreme'}. The "
            f"calibration slope is {estimate_text(slope, '.2f')}."
        )


def _of_groups(comparison: Comparison) -> Iterator[str]:
    row = comparison.lead
    assert row.auroc is not None
    worse, miscalibrated, overall = [], [], row.calibration["observed_over_expected"].value
    for group in shown_groups(row, comparison):
        name, ratio = f"{group.group} {group.value}", group.estimates.get("observed_over_expected")
        if (auroc := group.estimates.get("auroc")) and auroc.high < row.auroc.value - GROUP_AUROC_WITHIN:
            worse.append(f"{name} ({auroc.value:.3f})")
        # A fault that all patients share has been named already.
        if ratio and _is_clearly_off(Estimate(*(end / overall for end in ratio)), GROUP_CALIBRATED_WITHIN):
            miscalibrated.append(f"{name} ({ratio.value:.2f})")
    if worse:
        yield f"AUROC is {row.auroc.value:.3f} overall, and clearly lower for {listed(worse, MOST_GROUPS_NAMED)}."
    if miscalibrated:
        groups = listed(miscalibrated, MOST_GROUPS_NAMED)
        yield f"Observed over expected outcomes is {overall:.2f} overall, and clearly different for {groups}."


def _is_clearly_off(ratio: Estimate, within: float) -> bool:
    """Whether it is that far from one, and by more than chance."""
    return not (1 / within <= ratio.value <= within or ratio.low <= 1 <= ratio.high)
