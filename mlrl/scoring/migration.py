"""Bringing a saved model of an earlier format up to the present one."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlrl.cohort.forecast import Forecast
from mlrl.cohort.vocabulary import QUANTILES
from mlrl.config import A_FILE, data_settings
from mlrl.models.layers import ABSENCES
from mlrl.registry import TASKS
from mlrl.results import Result
from mlrl.scoring.card import Scale
from mlrl.scoring.profile import COMMON, FROM_DATES, USUAL
from mlrl.scoring.scales import scale_of
from mlrl.sources.features import FEATURE_OF_FIELD
from mlrl.sources.records import DESTINATION

FORMAT_1_INPATIENT_CONCEPTS = [9201, 262, 8717, 32037]
FIRST_CODES_NAME = r"includes \w+: "  # format 1 named a category after its first code, which misled
# By model: a weight's name in format 1, and what has taken its place.
RENAMED = {
    **{name: {"embedding": "embedding.weight"} for name in ("mlrl", "retain", "transformer")},
    **{name: {"lstm.input_weight": "lstm.embedding.weight"} for name in ("bilstm", "bilstm_att")},
    "mlp": {"weight": "embedding.weight"},
    "med2vec": {"code_weight": "embedding.weight"},
}


def card_from_format_1(card: Mapping[str, Any], result: Result | None) -> dict[str, Any]:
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
    task = TASKS[card["task"]["name"]]
    task_keys = {key: value for key, value in card["task"].items() if key in task.model_fields}
    tokenizer = {
        **{key: card[key] for key in ("features", "code_level", "icd10_mapped", "max_visits", "bins")},
        "reads_destination": issubclass(task, Forecast),
        "maps_cut_codes": not card["icd10_mapped"],  # or it knows them as they are
        "requires_visit_id": True,
        "tokens": _respelled(card["tokens"]),
        "names": {token: name for token, name in card["names"].items() if not re.match(FIRST_CODES_NAME, name)},
        "days_since_visit": (0.0, 0.0),  # every sample lay at its last visit's end
    }
    return {
        **{key: card[key] for key in ("model", "synthetic", "threshold", "calibration")},
        "task": task_keys | ({"path": A_FILE} if "path" in task_keys else {}),
        "tokenizer": tokenizer,
        "layout": layout,
        "conventions": {"icd_version": one_version, "day_first": layout.get("data.day_first"), "result_columns": []},
        "profile": profile,
        "limits_undated_ages": False,
    }


def weights_from_format_1(model: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Under today's names, and with no effect of the time since the last visit, which format 1 did not read."""
    state = {weight_name_from_format_1(model, name): value for name, value in weights.items()}
    if model == "lr":
        state["weight"] = torch.cat([state["weight"], torch.zeros(ABSENCES)])
    elif model == "lightgbm":
        state["_extra_state"] = _with_unused_features(state["_extra_state"], ABSENCES)
    else:
        owners = ["learner.", "average."] if model == "mlrl_plus" else [""]
        state |= {f"{owner}time_effect.weight": torch.zeros(ABSENCES) for owner in owners}
    return state


def weight_name_from_format_1(model: str, name: str) -> str:
    if model == "mlrl_plus":
        return re.sub(r"\.(rows|shares|table)$", r".embedding.\1", name).replace(".table", ".weight")
    if model == "deep_patient" and name.startswith("weights."):
        layer = int(name.removeprefix("weights."))
        return f"deeper_weights.{layer - 1}" if layer else "embedding.weight"
    return RENAMED.get(model, {}).get(name, name)


def _with_unused_features(trees: Tensor, count: int) -> Tensor:
    """LightGBM's text format, as bytes, with `count` further features that no tree splits on."""
    text = trees.numpy().tobytes().decode()
    names = "".join(f" unused_{number}" for number in range(count))
    text = re.sub(r"(?m)^max_feature_idx=(\d+)", lambda line: f"max_feature_idx={int(line[1]) + count}", text)
    text = re.sub(r"(?m)^feature_names=.*", lambda line: line[0] + names, text)
    text = re.sub(r"(?m)^feature_infos=.*", lambda line: line[0] + " none" * count, text)
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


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
