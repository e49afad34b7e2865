"""Scores from outside, such as SOFA: reading their file, and pairing them with the runs' test predictions."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.cohort.small_cells import rarer_patients
from mlrl.config import SMALLEST_GROUP
from mlrl.errors import EncodingError, MlrlError
from mlrl.evaluation.curves import curves
from mlrl.evaluation.intervals import JointAuroc, Scores
from mlrl.evaluation.tested import weights_in
from mlrl.report.comparison import Comparison, Difference, OutsideScore
from mlrl.report.rows import Row, mean_auroc
from mlrl.report.runs import Run
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import STATE_THE_ORDER, parse_dates
from mlrl.sources.records import Metadata
from mlrl.sources.scan import scan, stream
from mlrl.sources.source import Source
from mlrl.sources.times import NO_TIME, day_of, is_date_only

PATIENT = ("patient_id", "subject_id")
RENAME = "In a file of scores, call the ids patient_id and visit_id."
MOST_SCORES = 20


@dataclass(frozen=True)
class ScoreFile:
    """A row is for the samples of its patient that also have its visit and its time, where it gives those."""

    patient: Column
    visit: Column
    time: Array  # NaT where blank. As in the records, a date alone or midnight stands for its whole day
    values: pd.DataFrame  # a column for each score; NaN where blank
    passed_over: list[str]  # the headings of the columns that hold no number

    @classmethod
    def read(cls, source: Path | pd.DataFrame) -> Self:
        """It has no `data` keys that say how it is spelled, so a message asks for the plain spelling."""
        if isinstance(source, Path) and not source.exists():
            raise MlrlError(f"scores={source} does not exist.")
        try:
            return cls._read(source)
        except EncodingError:
            raise MlrlError(f"scores={source} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
        except MlrlError as error:
            raise MlrlError(str(error).replace(STATE_THE_ORDER, "Write it as in 2020-01-31.")) from None

    @classmethod
    def _read(cls, source: Path | pd.DataFrame) -> Self:
        with closing(stream(source, [PATIENT], ["visit_id", "time"], remedy=RENAME)) as batches:
            headings = next(batches).unused
        table = scan(source, [PATIENT], ["visit_id", "time", *headings])
        numbers = {heading: table[heading].map(_without_percent).numbers() for heading in headings}
        numbers = {heading: values for heading, values in numbers.items() if not np.isnan(values).all()}
        if not numbers:
            raise MlrlError("scores has no column of numbers. Give patient_id, and a column for each score.")
        if len(numbers) > MOST_SCORES:
            raise MlrlError(f"scores has {len(numbers)} columns of numbers. Keep at most {MOST_SCORES}.")
        for heading, values in numbers.items():
            table[heading].check(table[heading].filled & np.isnan(values), "is no number. Give one, or leave it blank.")
        (time,) = parse_dates([table["time"]], Source(name="scores"), Metadata())
        return cls(
            patient=table["patient_id"].ids(),
            visit=table["visit_id"].ids(optional=True),
            time=time,
            values=pd.DataFrame(numbers),
            passed_over=[heading for heading in headings if heading not in numbers],
        )

    def of_samples(self, samples: pd.DataFrame, everyone: pa.StringArray) -> pd.DataFrame:
        """The scores of rows of predictions.parquet. Among `everyone`, the run's patients, ids are told apart."""
        if "time" not in samples and not np.isnat(self.time).all():
            raise MlrlError("A run of mlrl 0.1.0 has no times to match. Give scores a visit_id in place of its time.")
        visits = pa.array(samples["visit_id"].unique(), pa.string())
        ours = {
            "patient": Column.of(pa.array(samples["patient_id"], pa.string())).positions_in(everyone),
            "visit": Column.of(pa.array(samples["visit_id"], pa.string())).positions_in(visits),
            "time": samples["time"].to_numpy("M8[s]") if "time" in samples else np.full(len(samples), NO_TIME),
        }
        theirs = {"patient": self.patient.ids_in(everyone), "visit": self.visit.ids_in(visits), "time": self.time}
        ours["day"], theirs["day"] = day_of(ours["time"]), day_of(self.time)
        left = pd.DataFrame(ours).assign(sample=np.arange(len(samples)))
        right = pd.DataFrame(theirs).assign(row=np.arange(len(self.values)))
        # Rows that give the same keys are joined together.
        by_time = np.select([np.isnat(self.time), is_date_only(self.time)], ["", "day"], "time")
        by_visit = np.where(self.visit.filled, "visit", "")
        pairs = pd.concat(
            left.merge(rows[rows["patient"] != BLANK], on=["patient", *filter(None, keys)])[["sample", "row"]]
            for keys, rows in right.groupby([by_visit, by_time])
        )
        by_sample = self.values.take(pairs["row"]).groupby(pairs["sample"].to_numpy())
        conflicting = by_sample.nunique().gt(1).any(axis="columns")
        if conflicting.any():
            raise MlrlError(
                f"scores has different values for one sample of patient "
                f"{samples['patient_id'].iloc[conflicting.idxmax()]!r}. Keep one row, or add a visit_id or a time."
            )
        return by_sample.first().reindex(range(len(samples)))


def with_outside_scores(comparisons: list[Comparison], file: ScoreFile) -> list[Comparison]:
    """Each comparison with the scores that enough of its test patients have. Refuses a file that fits none."""
    if all(comparison.lead.ranks_diagnoses for comparison in comparisons):
        raise MlrlError("scores are compared with risks, and these runs rank the next diagnoses. Leave it out.")
    paired = [_with_scores(comparison, file) for comparison in comparisons]
    if not any(comparison.outside for comparison in paired):
        raise MlrlError(
            f"No score in scores is filled for {SMALLEST_GROUP} test patients of each outcome, with two in every "
            "fold. Check that its patient_id, and any visit_id or time, are those of predictions.parquet, and that the "
            "runs were tested."
        )
    return paired


def _with_scores(comparison: Comparison, file: ScoreFile) -> Comparison:
    rows = [row for row in comparison.rows if row.has_estimates]
    if not rows:
        return comparison
    # Runs that test the same samples list them in the same order.
    examples = {_tested(run): run for row in rows for run in row.runs}
    values = {key: file.of_samples(run.test_predictions, run.patients()) for key, run in examples.items()}
    patients = pd.Index(pd.concat(run.test_predictions["patient_id"] for run in examples.values()).unique())
    scores, notes = [], []
    if file.passed_over:
        notes.append(f"Passed over in the file of scores, as holding no numbers: {', '.join(file.passed_over)}.")
    tested, labels = len(comparison.lead.tested.once), {row.label for row in comparison.rows}
    for heading in file.values:
        name = f"{heading} (outside)" if heading in labels else heading
        own = {key: table[heading].to_numpy() for key, table in values.items()}
        score = _paired(name, own, rows, comparison.lead, patients)
        if score is None:
            notes.append(f"{name} is left out, as too few test patients of one outcome have it.")
            continue
        scores.append(score)
        if score.samples < tested:
            count = f"{score.samples:,}" if tested - score.samples >= SMALLEST_GROUP else "all but a few"
            notes.append(f"{name} is compared only where it is known: in {count} of the {tested:,} test samples.")
    return replace(comparison, outside=scores, outside_notes=notes)


def _paired(name: str, values: dict[str, Array], rows: list[Row], lead: Row, patients: pd.Index) -> OutsideScore | None:
    """The score beside each row, on the samples that have it. `values` are by `_tested`."""

    def known(run: Run, as_score: bool) -> tuple[Array, Array, Array, Array]:
        table, score = run.test_predictions, values[_tested(run)]
        has, ranked = ~np.isnan(score), score if as_score else table["probability"].to_numpy()
        patient, weight = patients.get_indexer(table["patient_id"]), np.broadcast_to(weights_in(table), has.shape)
        return patient[has], table["label"].to_numpy(bool)[has], ranked[has], weight[has]

    runs = [run for row in rows for run in row.runs]
    by_fold = {run.result["split_fingerprint"]: run for run in runs}
    entries = [Scores(*known(run, False)) for run in runs] + [Scores(*known(run, True)) for run in by_fold.values()]
    own = [known(run, True) for run in {_tested(run): run for run in lead.runs}.values()]
    patient, label, score, weight = map(np.concatenate, zip(*own, strict=True))
    if min(entry.rarer_patients for entry in entries) < 2 or rarer_patients(label, patient) < SMALLEST_GROUP:
        return None

    joint, position = JointAuroc(entries), {run.key: number for number, run in enumerate(runs)}
    of_score = {fold: [len(runs) + number] for number, fold in enumerate(by_fold)}
    of_leads_folds = {fold: of_score[fold] for fold in lead.folds(position)}
    observed = [entries[entry].observed(0)["auprc"] for (entry,) in of_leads_folds.values()]
    rank = pd.Series(score).rank(pct=True).to_numpy()  # as curves expect a probability
    return OutsideScore(
        name=name,
        samples=len(label),
        auroc=mean_auroc(joint, of_leads_folds),
        auprc=float(np.mean(observed)),
        curves={key: curve for key, curve in curves(label, rank, False, weight=weight).items() if key != "calibration"},
        differences=[Difference(row.label, name, joint.mean(row.folds(position), of_score)) for row in rows],
    )


def _without_percent(cell: str) -> str:
    return cell.removesuffix("%").strip()


def _tested(run: Run) -> str:
    return run.result["tested_fingerprint"]
