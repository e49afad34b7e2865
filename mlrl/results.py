"""The shapes of result.json and cohort.json. They are plain dicts at run time, so that they are their own JSON."""

import json
from typing import Any, Literal, NotRequired, TypedDict

# Of risks: auroc, auprc, accuracy, recall, precision, specificity, f1 and brier. With horizons they are the last
# one's, beside `concordance` and each one's under `horizons`. Of the next diagnoses: recalls, and the `baselines`'.
Metrics = dict[str, Any]
Intervals = dict[str, Any]  # in the same shape, with the two ends of each metric's 95% interval
DEVELOPMENT = "development"  # the column of the characteristics that a saved model brings


class Fingerprints(TypedDict):
    fingerprint: str  # of the samples and their labels
    inputs_fingerprint: str  # of what they read
    split_fingerprint: str
    tested_fingerprint: str  # of which samples are tested


class Identity(Fingerprints):
    """What makes two runs the same run."""

    seed: int
    fold: int | str  # "none" for a final model
    settings: dict[str, Any]  # by dotted key, free of paths


class Subgroup(TypedDict):
    group: str
    patients: int
    samples: int
    test: Metrics | None  # None with too few patients of one outcome
    test_ci: Intervals | None


class Assessment(TypedDict):
    """All but the first two are absent where the test patients were not read."""

    test: Metrics | None
    test_ci: Intervals | None  # None for a smoke test
    test_prevalence: NotRequired[float]
    test_calibration: NotRequired[dict[str, float]]
    test_curves: NotRequired[dict[str, dict[str, list[float]]]]
    subgroups: NotRequired[list[Subgroup]]


class Importance(TypedDict):
    predictor: str  # a token, an ICD category or a field
    name: str
    importance: float  # the mean absolute effect on the risk, over all patients
    log_odds: float | None  # of a code that acts mostly one way: its mean effect on the log-odds, where it is present
    trend: int  # of a number: 1 if higher values raise the risk, -1 if they lower it, 0 if neither is clear


class Figures(Assessment):
    threshold: float
    val: Metrics | None  # None for an external validation


class Evaluation(Figures):
    predictors: NotRequired[list[Importance]]  # format 1 has none
    smoke_test: bool


class Origin(TypedDict):
    """The model that a run started from."""

    question: str
    same_target: bool  # so that a network keeps its head
    icd10_as_icd9: bool  # whether it knew ICD-9, and this run's data has ICD-10


class MemberResult(TypedDict):
    member: str
    weight: float
    auroc: float  # out of fold, over the training and validation samples
    converged: bool


class Training(TypedDict):
    epochs: int  # 0 for a model that is fitted in one call
    best_epoch: int
    converged: bool
    members: NotRequired[list[MemberResult]]  # of an ensemble


class Result(Identity, Training, Evaluation):
    format: int
    external: NotRequired[bool]
    model: str
    data: str
    task: str
    question: NotRequired[str]  # in one sentence; format 1 has it only in cohort.json
    origin: NotRequired[Origin]  # of a run with init
    before: NotRequired[Figures]  # of the earlier model on this run's patients, if it has the same outcome
    synthetic: bool
    private: bool  # whether its figures describe so few real patients that they must not be shared
    training_seconds: float
    versions: dict[str, str]


class FlowStep(TypedDict):
    step: str  # first the moments that the question could be asked at, and then why some were left out
    left: int  # how many there were afterwards


class Size(TypedDict):
    samples: int
    patients: int
    positives: int


class Characteristic(TypedDict):
    key: str  # with `kind`, the same in any data
    heading: str
    name: str
    kind: Literal["count", "median", "missing"]
    cells: dict[str, list[float] | None]  # by column: a number of samples, or the three quartiles; None if hidden


class Development(TypedDict):
    """The training samples, as a saved model remembers them."""

    size: Size
    characteristics: list[Characteristic]  # with the one column `development`


class CohortDescription(TypedDict):
    task: str  # in words
    synthetic: bool
    features: list[str]
    unread_features: list[str]
    unused_columns: list[str]
    end: str | None
    end_basis: str
    patients: int
    visits: int
    fatal_visits: int
    distinct_tokens: int
    samples: int
    positives: int
    table1: dict[str, float]
    splits: dict[str, dict[str, int]]
    outcome: str  # in a few words
    target: str  # yes_or_no, horizons or categories
    years: list[int] | None  # of the first sample and the last; None without real dates
    predictors: int  # how many conditions, drugs, tests and fields the vocabulary has
    sizes: dict[str, Size]  # by column: all, each split, positive and negative, and any development data
    characteristics: list[Characteristic]
    flow: list[FlowStep]  # in the order applied
    excluded: dict[str, int]  # counts by reason, those of `flow` included
    noted: dict[str, int]
    notes: list[str]


def final_metrics(figures: Figures) -> Metrics:
    """The test's or, where the test patients were not read, validation's."""
    return figures["test"] or figures["val"] or {}


def headline(metrics: Metrics) -> str:
    """The metric by which runs are ranked."""
    return "auroc" if "auroc" in metrics else "recall_at_10"


def flat(metrics: Metrics | None, prefix: str = "") -> dict[str, Any]:
    """With dotted keys, as in horizons.365.auroc."""
    found: dict[str, Any] = {}
    for name, value in (metrics or {}).items():
        found |= flat(value, f"{prefix}{name}.") if isinstance(value, dict | None) else {prefix + name: value}
    return found


def experiment_key(run: Identity) -> str:
    """The same for runs on the same samples that differ only in seed and fold."""
    # Two split files look alike among the settings, so the patients that they test tell them apart.
    tested = run["tested_fingerprint"] if "data.splits" in run["settings"] else None
    return json.dumps([run["settings"], run["inputs_fingerprint"], tested], sort_keys=True)
