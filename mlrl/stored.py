"""Reading a run folder's JSON files: checked, and brought from any earlier format up to the present one."""

from pathlib import Path
from typing import Any

from mlrl.config import RESULT_FILE, RESULT_FORMAT, RUN_FILE
from mlrl.errors import MlrlError
from mlrl.files import damaged, read_json
from mlrl.results import CohortDescription, Result

IDENTITY_KEYS = ("seed", "fold", "settings", "fingerprint", "inputs_fingerprint", "split_fingerprint")
RESULT_KEYS = ("format", "model", "data", "task", "smoke_test", "threshold", "val", "test", *IDENTITY_KEYS)
COHORT_KEYS = ("task", "features", "patients", "visits", "samples", "positives", "table1", "excluded", "noted")
# Format 1 put Diabetes-130's ten-year bands into groups by their middle, and named the groups for exact ages.
DIABETES_GROUPS = {"age: under 45": "age: under 40", "age: 45 to 64": "age: 40 to 59", "age: 65 to 79": "age: 60 to 79"}


def read_result(folder: Path) -> Result:
    """The folder's result.json, in the present format."""
    result = read_json(folder / RESULT_FILE)
    _check_format(result, folder)
    _check_keys(result, RESULT_KEYS, folder / RESULT_FILE)
    if result["format"] == 1:
        _upgrade_settings(result["settings"], folder)
        # It did not count its test patients, but any subgroup has 11.
        result["private"] = result["smoke_test"] and not result["synthetic"] and not result.get("subgroups")
        for group in result.get("subgroups", []):
            group["test"] = group["test"] if group["test_ci"] else None  # which marked too few events
            if result["data"] == "diabetes130":
                group["group"] = DIABETES_GROUPS.get(group["group"], group["group"])
    return result


def read_run(folder: Path) -> dict[str, Any]:
    """run.json, with the run's `identity` and its whole `config`."""
    path = folder / RUN_FILE
    if not path.exists():
        raise MlrlError(f"{folder} holds no run ({RUN_FILE}). If it was stopped before training began, start it again.")
    run = read_json(path)
    _check_format(run, folder)
    _check_keys(run, ("identity", "config"), path)
    _check_keys(run["identity"], IDENTITY_KEYS, path)
    _check_keys(run["config"], ("data", "task", "model", "trainer"), path)
    if run.get("format", 1) == 1:
        run["config"]["data"] |= _upgrade_settings(run["identity"]["settings"], folder)
        if run["config"]["data"]["name"] == "diabetes130":
            run["config"]["task"]["min_age"] = 0
    return run


def read_cohort(folder: Path) -> CohortDescription:
    cohort = read_json(folder / "cohort.json")
    _check_keys(cohort, COHORT_KEYS, folder / "cohort.json")
    not_in_format_1: Any = {
        "notes": [],
        "flow": [],
        "end": None,
        "end_basis": "",
        "outcome": "",
        "target": "yes_or_no",
        "years": None,
        "predictors": 0,
        "sizes": {},
        "characteristics": [],
    }
    return not_in_format_1 | cohort


def _keys_to_read_as_before(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 read no measurements, observation periods or events without a visit. These `data` keys say so."""
    if settings.get("data.name") not in ("mimic3", "mimic4", "omop", "meds") or not (folder / "cohort.json").exists():
        return {}
    cohort = read_cohort(folder)
    keys: dict[str, Any] = {}
    if "all" in settings.get("data.features", []):
        keys["features"] = cohort["features"]
    if any(reason.endswith("with no known visit") for reason in cohort["excluded"]):
        keys["require_visit_id"] = True
    if settings["data.name"] == "omop":
        keys["observation_periods"] = "ignore"
    return keys


def _upgrade_settings(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Gives the `data` keys that it has set."""
    keys = _keys_to_read_as_before(settings, folder)
    settings |= {f"data.{key}": value for key, value in keys.items()}
    if settings.get("data.name") == "diabetes130":  # format 1 recorded an age limit that it did not apply
        settings["task.min_age"] = 0
    return keys


def _check_format(content: Any, folder: Path) -> None:
    if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > RESULT_FORMAT:
        raise MlrlError(f"{folder} was written by a newer mlrl. Upgrade mlrl.")


def _check_keys(content: Any, keys: tuple[str, ...], path: Path) -> None:
    for key in keys:
        if not isinstance(content, dict) or key not in content:
            raise damaged(path, f"it has no {key}")
