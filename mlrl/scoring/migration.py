"""Bringing the model.json of an earlier format up to the present one."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlrl.cohort.vocabulary import QUANTILES
from mlrl.config import data_settings
from mlrl.scoring.card import Scale
from mlrl.scoring.profile import COMMON, FEATURE_OF_FIELD, FROM_DATES, USUAL
from mlrl.scoring.scales import scale_of
from mlrl.sources.records import DESTINATION

FORMAT_1_INPATIENT_CONCEPTS = [9201, 262, 8717, 32037]
FIRST_CODES_NAME = r"includes \w+: "  # format 1 named a category after its first code, which misled


def from_format_1(card: Mapping[str, Any], result: Mapping[str, Any] | None) -> dict[str, Any]:
    """Format 1 held no contract. It is pieced together from the tokens, the bins and the run's `result`, if at hand."""
    card = dict(card)
    layout = {
        "data.inpatient_concepts": FORMAT_1_INPATIENT_CONCEPTS,
        "data.condition_types": card.pop("condition_types"),
    }
    if result:
        layout |= data_settings(result["settings"], result["fold"])
    versions = {token[3:].partition(":")[0] for token in card["tokens"] if re.match(r"icd\d+:", token)}
    one_version = int(versions.pop()) if len(versions) == 1 and not card["icd10_mapped"] else None
    # Which fields there were is known, but only roughly how often: the usual ones, and a destination at most stays.
    fields = sorted({token.partition(":")[0] for token in card["tokens"][1:]})
    shares = {FEATURE_OF_FIELD.get(field, field): 0.5 if field == DESTINATION else COMMON for field in fields}
    shares |= dict.fromkeys(card.pop("usual_fields"), USUAL)
    scales = {field: _scale(edges) for field, edges in card["bins"].items() if field not in FROM_DATES}
    profile = {
        "coded_share": float("diagnoses" in card["features"]),
        "field_shares": shares,
        "scales": {field: scale for field, scale in scales.items() if scale},
    }
    return card | {
        "tokens": _respelled(card["tokens"]),
        "names": {token: name for token, name in card["names"].items() if not re.match(FIRST_CODES_NAME, name)},
        "layout": layout,
        "conventions": {"icd_version": one_version, "day_first": layout.get("data.day_first")},
        "profile": profile,
        "limits_undated_ages": False,
    }


def _scale(edges: list[float]) -> Scale | None:
    """Only a full set of edges says which percentile each is. The tails beyond them are taken to be long."""
    if len(edges) != len(QUANTILES) or edges[0] <= 0:
        return None
    quartiles = np.interp([0.25, 0.5, 0.75], QUANTILES, edges).tolist()
    low, highest = edges[0] ** 2 / quartiles[1], edges[-1] * (edges[-1] / quartiles[1]) ** 0.5
    return scale_of(low, low, quartiles, edges[-1], highest, smallest=-1.0)


def _respelled(tokens: list[str]) -> list[str]:
    """As the readers now spell them: accents composed, and no filler after an ICD-10 category."""
    taken = set(tokens)
    spellings = (re.sub(r"^(icd10:\w{3})X+$", r"\1", unicodedata.normalize("NFC", token)) for token in tokens)
    return [old if new in taken else new for old, new in zip(tokens, spellings, strict=True)]
