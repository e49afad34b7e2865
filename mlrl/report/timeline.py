"""The page of explanations. It holds patient data, so it is never part of the report."""

from pathlib import Path

import pandas as pd

from mlrl.report.html import write_page

CODES_SHOWN = 20


def code_table(codes: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Code": (codes["code"] + " " + codes["name"].fillna("").str[:50]).str.strip(),
            "Patients": codes["patients"],
            "Mean effect (points)": (100 * codes["mean_effect"]).map("{:+.2f}".format),
            "Importance": (100 * codes["importance"]).map("{:.3f}".format),
        }
    )


def write_timelines(
    path: Path, explanations: pd.DataFrame, codes: pd.DataFrame | None, task: str, synthetic: bool
) -> None:
    rows = explanations.sort_values(
        ["probability", "patient_id", "visit_number", "effect"], ascending=[False, True, True, False]
    )
    largest = rows["effect"].abs().groupby(rows["patient_id"]).transform("max").clip(lower=1e-9)
    rows = rows.assign(bar=50 * rows["effect"].abs() / largest, day=rows["discharged"].dt.strftime("%Y-%m-%d"))
    write_page(
        path,
        "timeline.html",
        private=True,
        rows=rows.astype(object).where(rows.notna(), None),
        codes=None if codes is None else code_table(codes.head(CODES_SHOWN)),
        task=task,
        synthetic=synthetic,
    )
