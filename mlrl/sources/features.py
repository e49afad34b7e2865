"""Which features are read from a source."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import get_args

import numpy as np

from mlrl.errors import MlrlError
from mlrl.sources.codes import Codes
from mlrl.sources.records import LENGTH_OF_STAY, Metadata, Patients, Visits
from mlrl.sources.settings import Feature
from mlrl.sources.source import Source

CodeReader = Callable[[], Iterable[Codes]]
CodeReaders = Mapping[str, CodeReader]
Parts = dict[Feature, list[Codes]]
DIAGNOSIS_FIELDS = ("icd9", "icd10", "condition", "code")
# By what stands before a code's colon.
FEATURE_OF_FIELD: dict[str, Feature] = {
    **dict.fromkeys(DIAGNOSIS_FIELDS, "diagnoses"),
    **dict.fromkeys(["icd9proc", "icd10pcs", "procedure"], "procedures"),
    "drug": "drugs",
    "abnormal_lab": "labs",
}


def choose_features(
    settings: Source,
    readers: CodeReaders,
    empty: Collection[str],
    patients: Patients,
    visits: Visits,
    metadata: Metadata,
) -> list[Feature]:
    """The features to read, in a fixed order. One that the source has no place for is refused."""
    possible, present = set(readers), set(readers) - set(empty)
    if metadata.dated:
        metadata.fields.add(LENGTH_OF_STAY)
        possible.add("encounter")
        present.add("encounter")
    if metadata.fields & {"age", "sex"}:
        possible.add("demographics")
    if patients.sex.filled.any() or not np.isnan(visits.age).all():
        present.add("demographics")
    available = [feature for feature in get_args(Feature) if feature in present]
    asked = settings.features_as_read(metadata.conventions)
    if missing := [feature for feature in asked if feature not in (*possible, "all")]:
        raise MlrlError(
            f"data.features asks for {', '.join(missing)}, which this {settings.name} data lacks. "
            f"It has: {', '.join(available)}."
        )
    wanted = {*asked, *(feature for feature in available if "all" in asked or feature in settings.task_features)}
    metadata.unread_features = [feature for feature in available if feature not in wanted]
    return [feature for feature in get_args(Feature) if feature in wanted]
