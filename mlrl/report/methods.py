"""The methods, written from the runs' own settings, for an author to start from."""

import pandas as pd

from mlrl.cohort.splits import DRAWN_FOR_VALIDATION
from mlrl.evaluation.intervals import RESAMPLES
from mlrl.report.answer import threshold_text
from mlrl.report.cohort_tables import end_text, has_label
from mlrl.report.comparison import Comparison
from mlrl.report.rows import Row, grouped
from mlrl.report.text import counted
from mlrl.wording import as_typed, listed

SOURCES = {
    "synthetic": "mlrl's generator of synthetic records",
    "table": "a table of health records",
    "tables": "an extract of health records",
    "mimic3": "tables in the layout of MIMIC-III",
    "mimic4": "tables in the layout of MIMIC-IV",
    "omop": "tables in the OMOP common data model",
    "meds": "events in the MEDS format",
    "diabetes130": "Diabetes 130-US Hospitals",
}
MODELS = {
    "age_sex": "a logistic regression on a spline of age and on sex",
    "bilstm": "a bidirectional LSTM over visits",
    "bilstm_att": "a bidirectional LSTM with attention over visits",
    "charlson": "the Charlson index, by Quan's codes and the original weights",
    "deep_patient": "a classifier on stacked denoising autoencoders, after Miotto et al. 2016",
    "elixhauser": "the Elixhauser index, by Quan's codes and van Walraven's weights",
    "lace": "the LACE index of van Walraven et al. 2010, with acuity and emergency visits inferred from the records",
    "lightgbm": "gradient-boosted trees, stopped early on validation",
    "lr": "a logistic regression whose ridge penalty was chosen on validation",
    "med2vec": "a network pretrained on the co-occurrence of codes, after Choi et al. 2016",
    "mlp": "a network with one hidden layer, on counts of codes",
    "mlrl": "a network with attention among codes and over visits, after Yang et al. 2021",
    "mlrl_plus": "a network with attention over visits, which also learned related outcomes",
    "retain": "a recurrent network with reverse-time attention, after Choi et al. 2016",
    "transformer": "a transformer over visits",
}
FEATURES = {"labs": "abnormal results", "measurements": "test results", "encounter": "facts about each visit"}
CODE_LEVELS = {"full": "in full", "category": "as categories", "first3": "by their first three characters"}


def methods(comparison: Comparison) -> dict[str, str]:
    """Paragraphs by their subject. Where rows differ, they describe the leading one, and the settings give the rest."""
    lead = comparison.lead
    paragraphs = {"Data": f"{_data(lead)} {_split(lead)}", "Predictors": _predictors(lead)}
    paragraphs["Models"] = (
        _applied(lead) if lead.first.get("external") else f"{_models(comparison)} {_output(lead)}".strip()
    )
    paragraphs["Models"] = f"{paragraphs['Models']} {comparison.why_it_leads}".strip()
    return paragraphs | {"Evaluation": _evaluation(comparison)}


def is_described(row: Row) -> bool:
    """Whether its model and any members are mlrl's own. How a plug-in learns is for its author to say."""
    members = row.first["settings"].get("model.members") if row.first["model"] == "ensemble" else [row.first["model"]]
    return bool(members) and all(name in MODELS for name in members or [])


def settings_table(comparison: Comparison) -> pd.DataFrame:
    """Every setting that took effect: first those that all rows share, then each row's own."""
    settings = {row.label: _effective_settings(row) for row in comparison.rows}
    first, *others = settings.values()
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    own = {label: {key: keys[key] for key in keys if key not in shared} for label, keys in settings.items()}
    rows = (
        {"All" if others else comparison.lead.label: shared} | {label: own[label] for label in own if own[label]}
    ).items()
    return pd.DataFrame({"Model": label, "Settings": " ".join(map("=".join, keys.items()))} for label, keys in rows)


def _effective_settings(row: Row) -> dict[str, str]:
    """As overrides are typed. A model that is fitted in one call has no use for an optimizer."""
    unused = () if row.first["epochs"] or "members" in row.first else ("optimizer.", "trainer.")
    settings = {key: value for key, value in row.first["settings"].items() if not key.startswith(unused)}
    if not row.first.get("external"):
        settings["data.fold"] = sorted({run.result["fold"] for run in row.runs})
        settings["seed"] = sorted({run.result["seed"] for run in row.runs})
    return {key: as_typed(value) for key, value in settings.items()}


def _data(row: Row) -> str:
    cohort, source = row.cohort, SOURCES.get(row.first["data"], f"data={row.first['data']}")
    years = " to ".join(map(str, dict.fromkeys(cohort["years"] or [])))
    positives = f", {cohort['positives']:,} of them with the outcome" * has_label(cohort)
    sentences = [
        f"We read {cohort['patients']:,} patients with {cohort['visits']:,} visits from {source}.",
        f"We asked: {cohort['task']}",
        f"This gave {cohort['samples']:,} samples{' from ' + years if years else ''}{positives}.",
        end_text(cohort),
    ]
    return " ".join(filter(None, sentences))


def _split(row: Row) -> str:
    settings, folds = row.first["settings"], sorted({run.result["fold"] for run in row.runs})
    if row.first.get("external"):
        return "Every sample was tested."
    tested = "tested" if row.split == "test" else "held back"
    if "data.splits" in settings:
        how = "A file assigned the patients to splits."
        if DRAWN_FOR_VALIDATION in row.cohort["noted"]:
            how += " A random tenth of its training patients validated."
    elif "data.test_after" in settings:
        cutoff = settings["data.test_after"]
        how = f"Patients first seen after {cutoff} were {tested}. Of the others, a random tenth validated."
    else:
        shares = ", with equal shares of each outcome" * has_label(row.cohort)
        how = f"Patients were dealt at random into ten folds{shares}. "
        if folds == ["none"]:
            how += "One fold validated and nine trained."
        else:
            which = f"Each of {len(folds)} folds in turn" if len(folds) > 1 else f"Fold {folds[0]}"
            how += f"{which} was {tested}, while the next validated and the other eight trained."
    names = {"train": "training", "val": "validation", "test": "test"}
    splits = {name: size for name, size in row.cohort["splits"].items() if size["samples"]}
    labelled = has_label(row.cohort)
    sizes = [
        f"{size['samples']:,} {names[name]}" + f" ({size['positives']:,})" * labelled for name, size in splits.items()
    ]
    if row.is_updated and not settings.get("patients_are_new"):
        how += (
            " This was then changed as far as needed for the earlier model: no patient that it had learned from was "
            "tested, and none that it was trained on validated."
        )
    which = f"In fold {row.first['fold']} there" if len(folds) > 1 else "There"
    events = ", with events in brackets" * labelled
    return f"{how} No patient was in two splits. {which} were {listed(sizes)} samples{events}."


def _predictors(row: Row) -> str:
    settings, features = row.first["settings"], [FEATURES.get(name, name) for name in row.cohort["features"]]
    most = settings["data.max_visits"]
    text = f"The predictors of {row.label} were {listed(features)}, from up to {most} of a sample's latest visits."
    if {"diagnoses", "procedures"} & set(features) and not row.is_clinical_score:
        mapped = ", with ICD-10 mapped to ICD-9" if settings.get("data.icd_map") else ""
        text += f" ICD codes were read {CODE_LEVELS[settings['data.code_level']]}{mapped}."
    text += " Nothing that became known after a sample's time was read."
    if not row.is_clinical_score:
        earlier = ", this study's or the earlier model's" * row.is_updated
        text += f" The vocabulary of codes and the scaling of numbers were fitted on training patients alone{earlier}."
    missing = (
        " An absent code counted as not recorded, and an absent number as missing. No value was estimated from others."
    )
    return text + missing * is_described(row)


def _models(comparison: Comparison) -> str:
    by_model = [rows[0] for rows in grouped(comparison.rows, lambda row: row.first["model"])]
    described = [f"{row.first['model']} ({_description(row)})" for row in by_model]
    verb = "updated" if all(row.is_updated for row in comparison.rows) else "fitted"
    sentences = [f"We {verb} {listed(described)}.", *(_update(row) for row in comparison.rows if row.is_updated)]
    if comparison.lead.horizons:
        sentences.append(
            "Time was cut into short intervals, each with a hazard of the outcome and, where death competes, one of "
            "death. A censored sample counted for as long as it was followed. Risks are cumulative incidences."
        )
    if any("members" in row.first for row in by_model):
        sentences.append("An ensemble's weights, calibration, threshold and validation figures are out of fold.")
    if any(row.is_clinical_score and row.first["model"] != "age_sex" for row in by_model):
        sentences.append("A score's points became a risk by a rising logistic curve, fitted on training patients.")
    if networks := [row.first["model"] for row in by_model if row.first["epochs"] and is_described(row)]:
        best = f"the best validation {comparison.lead.stops_on}"
        sentences.append(f"For {listed(networks)}, we used AdamW and kept the epoch with {best}.")
    if all(map(is_described, comparison.rows)):
        sentences.append("No resampling or weighting was used against class imbalance.")
    return " ".join(sentences)


def _update(row: Row) -> str:
    origin, is_ensemble = row.first["origin"], "members" in row.first
    sentences = [f"{row.label} started from a saved model, whose question was: {origin['question']}"]
    if row.first["settings"]["update"] == "recalibrate":
        sentences.append("Only its calibration and threshold were fitted again.")
    else:
        how = "at a tenth of the learning rate" if origin["same_target"] else "under a new head"
        network = f"{'Any network in it' if is_ensemble else 'It'} was trained further from its weights, {how}."
        exact = "Any other member" if is_ensemble else "It"
        corrected = f"{exact} was kept as it was, and a correction to its log-odds was fitted."
        sentences += [network, corrected] if is_ensemble else [network if row.first["epochs"] else corrected]
    if origin["icd10_as_icd9"]:
        sentences.append(
            "It met the ICD-10 codes that it had not learned as their ICD-9 equivalents, by CMS's mapping."
        )
    return " ".join(sentences)


def _description(row: Row) -> str:
    if row.first["model"] == "ensemble":
        names, folds = row.first["settings"]["model.members"], row.first["settings"]["model.folds"]
        return (
            f"a weighted mean of {listed(names)}, each fitted on {folds} inner folds of the training and validation "
            "patients"
        )
    return MODELS.get(row.first["model"], "a model of the authors' own")


def _output(row: Row) -> str:
    settings = row.first["settings"]
    if row.ranks_diagnoses:
        return ""
    is_pooled = settings.get("update") == "recalibrate"
    rule, is_calibrated = str(settings["threshold"]), settings["calibrate"] and (is_pooled or not row.smoke_test)
    chosen = "was set beforehand"
    if rule == "prevalence":
        share = "the share of validation samples estimated to have" if row.horizons else "as many validation samples as"
        chosen = f"flags {share} had the outcome, and any more that tie at that risk"
    elif rule.startswith("sensitivity:"):
        chosen = f"gives a sensitivity of at least {float(rule.partition(':')[2]):.0%} on validation"
    method = "a slope and intercepts for each cause's hazard" if row.horizons else "Platt scaling"
    scaled = f"recalibrated on validation by {method}" if is_calibrated else "not recalibrated"
    which = f" at {row.horizons[-1]} days" if row.horizons else ""
    pooled = " Here, the training patients that the model had not been trained on counted as validation." * is_pooled
    return (
        f"Risks were {scaled}. The threshold{which}, a risk of {threshold_text(row)} for {row.label}, {chosen}.{pooled}"
    )


def _applied(row: Row) -> str:
    kind = MODELS.get(row.first["model"])
    kept = f" It kept its own calibration and its threshold, a risk of {threshold_text(row)}."
    applied = f"We applied a saved {row.first['model']} model{f', {kind},' if kind else ''} with no update."
    return applied if row.ranks_diagnoses else applied + kept


def _evaluation(comparison: Comparison) -> str:
    lead = comparison.lead
    sentences = ["No test patient was scored."] if lead.split != "test" else []
    if lead.has_estimates:
        sentences.append(
            "We report discrimination (AUROC and AUPRC), calibration (observed over expected outcomes, slope, "
            "intercept and a spline curve) and results at thresholds, overall and by group. Intervals are 95%. Those "
            f"of the main figures and of paired differences come from {RESAMPLES:,} resamples of patients, and the "
            "others from variances clustered by patient."
        )
    if lead.horizons:
        sentences.append(
            "At each horizon, samples were weighted by the inverse of the Kaplan-Meier probability of not being "
            "censored, and intervals take those weights as given. Concordance is Uno's index up to the last horizon. "
            "A patient who died without the outcome counted as never having it."
        )
    if lead.ranks_diagnoses:
        sentences.append(
            "We report recall at 10, 20 and 30 of all of the next visit's categories, and of those new to the patient. "
            "One baseline ranks categories by their frequency in training. The other puts the patient's own first, by "
            "how often and how lately they were recorded. Intervals are 95%, from variances clustered by patient."
        )
    if len(lead.runs) > 1:
        sentences.append(f"Figures for {lead.label} rest on {counted(len(lead.runs), 'run')}.")
    software = [f"{name} {version}" for name, version in lead.first["versions"].items()]
    return " ".join([*sentences, f"The software was {listed(software)}."])
