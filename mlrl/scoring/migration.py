"""Bringing the model.json of an earlier format up to the present one."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from mlrl.config import data_settings

FORMAT_1_INPATIENT_CONCEPTS = [9201, 262, 8717, 32037]
FIRST_CODES_NAME = r"includes \w+: "  # format 1 named a category after its first code, which misled
FULL_BINS = 11  # edges at the nine deciles and the 95th and 99th percentiles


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
    usual_fields = card.pop("usual_fields") + ["diagnoses"] * ("diagnoses" in card["features"])
    profile = {
        "coded_share": float("diagnoses" in card["features"]),
        "outpatient_share": 0.0,
        "field_shares": dict.fromkeys(usual_fields, 0.95),
        "token_shares": {},
        "numbers": {field: _spread(edges) for field, edges in card["bins"].items() if len(edges) > FULL_BINS // 2},
    }
    return card | {
        "tokens": _respelled(card["tokens"]),
        "names": {token: name for token, name in card["names"].items() if not re.match(FIRST_CODES_NAME, name)},
        "layout": layout,
        "conventions": {"icd_version": one_version, "day_first": layout.get("data.day_first")},
        "profile": profile,
        "limits_undated_ages": False,
    }


def _spread(edges: list[float]) -> dict[str, Any]:
    """Approximate, as equal edges were merged. The lowest is the first decile, so the low end is stretched."""
    quartiles = [edges[int(share * len(edges))] for share in (0.2, 0.4, 0.6)]
    low = edges[0] ** 2 / quartiles[1] if edges[0] > 0 else edges[0]
    return {"low": low, "quartiles": quartiles, "high": edges[-1]}


def _respelled(tokens: list[str]) -> list[str]:
    """As the readers now spell them: accents composed, and no filler after an ICD-10 category."""
    taken = set(tokens)
    spellings = (re.sub(r"^(icd10:\w{3})X+$", r"\1", unicodedata.normalize("NFC", token)) for token in tokens)
    return [old if new in taken else new for old, new in zip(tokens, spellings, strict=True)]
