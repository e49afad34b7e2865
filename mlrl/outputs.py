"""No output replaces an input, or a file that the same command did not write.

A file is known as ours by how it begins, so that this holds for copied folders and needs no list beside the file.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from mlrl.config import BEFORE_FILE, FAILURE_FILE, FAILURE_HEADING, INHERITED_FILE, RESULT_FILE, RUN_FILE, SPLITS_FILE
from mlrl.errors import MlrlError

RISKS = "risks"  # predict's table, whose name the user chooses
VECTORS = "patient_id,visit_id,vector$"
FLAGGED = ",flagged,reason,time(,horizon)?"
OF_RISKS = "label,probability(,sex,age_band(,group_[^,]*)*,time(,horizon,followed_days,ending,weight)?)?"
# For a table, a pattern of its headings; for any other file, of its first lines.
SIGNATURES = {
    RISKS: f"patient_id,visit_id,probability,unknown_codes({FLAGGED}|,reason,time,rank,code,name)?$",
    RUN_FILE: r'\{\s*("format": \d+,\s*)?"identity": ',
    RESULT_FILE: r'\{\s*"format": \d+,\s*"(model|external)": ',
    FAILURE_FILE: FAILURE_HEADING,
    "cohort.json": r'\{\s*"task": "([^"\\]|\\.)*",\s*"synthetic": ',
    "samples.parquet": "patient_id,visit_id,label,split,visits(,time(,followed_days,ending|,diagnoses)?)?$",
    "predictions.parquet": f"patient_id,visit_id,split,({OF_RISKS}|time,diagnoses,predicted,.*_recall_at_30)$",
    "curves.csv": "stage,epoch,train_loss",
    "summary.csv": "model,data,task,label,split,runs,folds,.*,fingerprint$",
    "probes.csv": "representation,classifier,fold,seed,fingerprint,.*,brier$",
    "report.html": r"(?s).*<title>mlrl report</title>",
    "patients.parquet": VECTORS,
    "visits.parquet": VECTORS,
    "codes.parquet": "code,name,chapter,vector$",
    "explanations.csv": "patient_id,visit_id,visit_number,.*,attention,probability(,first,.*,count)?$",
    "reasons.csv": "patient_id,predictor,name,finding,.*,probability$",
    "codes.csv": "code,name,patients,mean_effect,importance$",
    "timeline.html": r"(?s).*<title>mlrl explanations</title>",
    "multirun.yaml": "hydra:",
    "optimization_results.yaml": "name: optuna",
}
RUN_PARTS = (
    SPLITS_FILE,
    INHERITED_FILE,
    BEFORE_FILE,
    "model/model.json",
    "model/weights.safetensors",
    "checkpoints/best.ckpt",
    "checkpoints/last.ckpt",
)
# Files with no mark of their own are ours if the one that is written with them is.
WRITTEN_WITH = {"code_map.png": "codes.parquet"} | dict.fromkeys(RUN_PARTS, RUN_FILE)
REPORT_OUTPUTS = ("summary.csv", "report.html")
EVALUATION_OUTPUTS = (RESULT_FILE, "cohort.json", "predictions.parquet", *REPORT_OUTPUTS)
RUN_OUTPUTS = (RUN_FILE, "curves.csv", *EVALUATION_OUTPUTS, *RUN_PARTS)
SWEEP_OUTPUTS = ("multirun.yaml", "optimization_results.yaml", *REPORT_OUTPUTS)


def check_outputs(folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses to go on if writing these files in `folder` would lose one."""
    inputs = list(inputs)
    for name in names:
        mark = WRITTEN_WITH.get(name, name)
        _check_replaceable(folder / name, inputs, ours=partial(is_ours, folder / mark, mark))


def check_risks_output(path: Path, inputs: Iterable[Path]) -> None:
    _check_replaceable(path, list(inputs), ours=partial(is_ours, path, RISKS))
    if path.name in (*RUN_OUTPUTS, "probes.csv") and holds_run(path.parent):
        raise MlrlError(f"{path} is a name that its run folder needs. Choose another place for the output.")


def holds_run(folder: Path) -> bool:
    return any(is_ours(folder / name, name) for name in (RUN_FILE, RESULT_FILE))


def refuse_to_overwrite(path: Path) -> MlrlError:
    return MlrlError(
        f"Writing {path} would overwrite a file that this command did not write. Move it, or choose another place."
    )


def _check_replaceable(path: Path, inputs: list[Path], ours: Callable[[], bool]) -> None:
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise MlrlError(f"Writing {path} would overwrite an input. Choose another place for the output.")
    if path.is_dir() or not (ours() or path.stat().st_size == 0):
        raise refuse_to_overwrite(path)


def is_ours(path: Path, kind: str) -> bool:
    """Whether the file begins as those of this kind in SIGNATURES do."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                start = ",".join(pq.read_schema(file).names)
            else:
                start = file.read(16_384).decode("utf-8", "replace").replace("\r", "")
    except OSError, pa.ArrowException:
        return False
    return bool(re.match(SIGNATURES[kind], start, re.MULTILINE))
