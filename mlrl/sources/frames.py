"""Records from a frame of visits, one of events and perhaps one of patients: the way in for outside code."""

from collections.abc import Mapping
from typing import Any, get_args

import pandas as pd

from mlrl.errors import MlrlError, Settings
from mlrl.sources.batches import plain_heading
from mlrl.sources.extract import read_extract
from mlrl.sources.extract_files import ExtractFiles, among_frames
from mlrl.sources.layout import Layout
from mlrl.sources.records import Metadata, Records
from mlrl.sources.settings import Feature
from mlrl.sources.source import ExtractSource, Source


def read_frames(
    visits: pd.DataFrame,
    events: pd.DataFrame,
    patients: pd.DataFrame | None,
    source: Settings | None,
    keys: Mapping[str, Any],
) -> Records:
    """See `Records.from_frames`."""
    if unsupported := keys.keys() & {"columns", "path"}:
        raise MlrlError(f"Records.from_frames takes no {min(unsupported)}. Give each column the name of its role.")
    if of_the_model := keys.keys() & {"code_level", "icd_map"}:
        raise MlrlError(
            f"Records keep their full codes. Give data.{min(of_the_model)} where a model is trained or used."
        )
    frames = {"visits": visits, "events": events} | ({} if patients is None else {"patients": patients})
    for name, frame in frames.items():
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise MlrlError(f"{name} must be a pandas DataFrame with at least one row.")
    frames |= _by_feature(frames.pop("events"))
    shared = source.model_dump(include=set(Source.model_fields)) if source else {"name": "frames", "features": "all"}
    settings = ExtractSource.parse({**shared, **keys}, "data")
    files = ExtractFiles(Layout.of_frames(list(frames)), among_frames(frames), settings.encoding)
    # Every feature has its place, so that one patient who has no drugs can be scored by a model that reads them.
    return read_extract(files, settings, Metadata(), may_lack=get_args(Feature))


def _by_feature(events: pd.DataFrame) -> dict[str, pd.DataFrame]:
    heading = next((heading for heading in events if plain_heading(str(heading)) == "feature"), None)
    if heading is None:
        return {"diagnoses": events}
    feature = events[heading].astype("string").fillna("").str.strip().str.lower().to_numpy()
    if unknown := set(feature) - set(get_args(Feature)):
        raise MlrlError(f"In events, {min(unknown)!r} is no feature. Use {', '.join(get_args(Feature))}.")
    return {str(name): rows for name, rows in events.drop(columns=heading).groupby(feature)}
