"""Make the table of docs/horizons.md: death in NHANES at 2, 5 and 10 years, on the locked test patients.

Each model stands beside its own yes-or-no run at five years, and beside a Cox regression of lifelines, which must be
installed. A run that is finished is not repeated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import QuantileTransformer
from studies import NHANES, Run, Study
lazy from lifelines import CoxPHFitter

from mlrl.evaluation.intervals import JointAuroc, Scores
from mlrl.evaluation.tested import known_at_horizon, weights_in
from mlrl.report.console import table_text
from mlrl.report.text import estimate_text

HORIZONS, END = (730, 1826, 3652), pd.Timestamp("2019-01-01")
TIMED = Study("timed", "NHANES", "nhanes", NHANES.question.replace("days=1826", "horizons=[730,1826,3652]"))
FEWEST_WITH_A_CODE, PENALTIES = 100, (0.001, 0.003, 0.01, 0.03)


def cox_scores(folder: Path) -> pd.Series:
    """By patient id. It reads all that the models read, with a ridge penalty that is chosen on validation."""
    names = ("patients", "visits", "diagnoses", "drugs", "measurements", "splits")
    patients, visits, diagnoses, drugs, tests, splits = (pd.read_csv(folder / f"{name}.csv.gz") for name in names)
    people = visits.merge(patients).merge(splits).set_index("visit_id")
    seen, born, died, until = (
        pd.to_datetime(people[key]) for key in ("admitted", "birth_date", "death_date", "observed_until")
    )
    last = pd.concat([died, until, seen + pd.Timedelta(days=HORIZONS[-1])], axis=1).min(axis=1).clip(upper=END)
    train, val = people["split"] == "train", people["split"] == "val"

    numbers = tests.pivot(index="visit_id", columns="test", values="value").reindex(people.index)
    numbers["age"] = (seen - born).dt.days
    scaled = QuantileTransformer(output_distribution="normal", random_state=0).fit(numbers[train]).transform(numbers)
    scaled = pd.DataFrame(scaled, people.index, numbers.columns).clip(-3, 3)
    codes = [pd.crosstab(diagnoses["visit_id"], diagnoses["code"]), pd.crosstab(drugs["visit_id"], drugs["drug"])]
    flags = [scaled.isna(), pd.get_dummies(people[["sex", "smoking", "own_health"]]), *codes]
    flagged = pd.concat(flags, axis=1, ignore_index=True).reindex(people.index).astype(float).fillna(0) > 0
    common = flagged.loc[:, flagged[train].sum() >= FEWEST_WITH_A_CODE]
    table = pd.concat([scaled.fillna(0), common.astype(float)], axis=1).rename(columns=str)
    table = table.assign(days=(last - seen).dt.days, died=died <= last)

    fits = [CoxPHFitter(penalizer=penalty).fit(table[train], "days", "died") for penalty in PENALTIES]
    best = max(fits, key=lambda fit: fit.score(table[val]))
    return best.predict_log_partial_hazard(table).set_axis(people["patient_id"].astype(str))


def paired(rows: pd.DataFrame, other: pd.Series) -> tuple[float, str]:
    """The AUROC of the `other` scores on these rows of predictions, and by how much the rows' own is higher."""
    patient, label = np.arange(len(rows)), rows["label"].to_numpy(bool)
    scores = rows["probability"], other[rows["patient_id"]]
    joint = JointAuroc([Scores(patient, label, own.to_numpy(), weights_in(rows)) for own in scores])
    return joint.mean({"": [1]}).value, estimate_text(joint.mean({"": [0]}, {"": [1]}), "+.4f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds nhanes/")
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    cox, rows = cox_scores(arguments.data / "nhanes"), []
    for model in arguments.models:
        timed, plain = (Run(study, f"model={model}", arguments.out, "test") for study in (TIMED, NHANES))
        for run in (timed, plain):
            run.finish(arguments.data)
        for horizon in HORIZONS:
            figures = timed.result["test"]["horizons"][str(horizon)]
            of_cox, gain = paired(known_at_horizon(timed.predictions, horizon), cox)
            own = {key: f"{figures[key]:.4f}" for key in ("auroc", "brier", "observed_over_expected", "slope")}
            rows.append({"": model, "days": horizon, **own, "Cox": f"{of_cox:.4f}", "less Cox": gain})
        # On the samples that the yes-or-no question has.
        risk = timed.predictions.query("horizon == 1826").set_index("patient_id")["probability"]
        same = plain.predictions.assign(probability=risk[plain.predictions["patient_id"]].to_numpy())
        of_plain, gain = paired(same, plain.predictions.set_index("patient_id")["probability"])
        print(
            f"{model}: concordance {timed.result['test']['concordance']:.4f}; at five years {gain} over the yes-or-no "
            f"model's {of_plain:.4f}; {timed.seconds:.0f} s against {plain.seconds:.0f} s"
        )
    print(table_text(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
