"""Where a report answers each item of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378), and what is left to write."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import pandas as pd

from mlrl.report.text import NOTHING

ALL = "all of it"


class Item(NamedTuple):
    number: str
    topic: str
    section: str = ""  # the key of the section that answers it
    left: str = ALL  # to the author


ITEMS = [
    Item("1", "Title", "summary", "the population and the setting"),
    Item("2", "Abstract", "summary", "the rest of the abstract"),
    Item("3a", "Context and rationale"),
    Item("3b", "Population and intended use", "summary", "the intended use and users"),
    Item("3c", "Known health inequalities"),
    Item("4", "Objectives", "summary", ""),
    Item("5a", "Sources of data", "methods", "where the records come from, and whom they represent"),
    Item("5b", "Dates", "methods", "the dates, if the records' own are absent or shifted"),
    Item("6a", "Setting and centres"),
    Item("6b", "Eligibility", "flow", "any choice of patients before the extract"),
    Item("6c", "Treatments"),
    Item("7", "Preparation of the data", "flow", "what was done before the extract"),
    Item("8a", "Outcome and horizon", "summary", "why this outcome, and how it was recorded"),
    Item("8b", "Who judged the outcome"),
    Item("8c", "Blinding of the outcome"),
    Item("9a", "Choice of predictors", "methods", ""),
    Item("9b", "Definition of predictors", "methods", "how they were measured"),
    Item("9c", "Who judged the predictors"),
    Item("10", "Sample size", "methods", "why the size is enough"),
    Item("11", "Missing data", "methods", ""),
    Item("12a", "Use of the data", "methods", ""),
    Item("12b", "Handling of predictors", "methods", ""),
    Item("12c", "Model, tuning and internal validation", "methods", "why this model, and any search for settings"),
    Item("12d", "Handling of centres"),
    Item("12e", "Measures of performance", "methods", ""),
    Item("12f", "Method of updating", "methods", ""),
    Item("12g", "How risks were computed", "methods", ""),
    Item("13", "Class imbalance", "methods", ""),
    Item("14", "Fairness", "groups", "what was done about any difference"),
    Item("15", "Output and threshold", "methods", "the clinical reason for the threshold"),
    Item("16", "Development against evaluation data", "characteristics", "differences in setting"),
    Item("17", "Ethical approval"),
    Item("18a", "Funding"),
    Item("18b", "Conflicts of interest"),
    Item("18c", "Protocol"),
    Item("18d", "Registration"),
    Item("18e", "Sharing of data"),
    Item("18f", "Sharing of code", "methods", "where your layout and commands can be found"),
    Item("19", "Involvement of patients and the public"),
    Item("20a", "Flow of participants", "flow", ""),
    Item("20b", "Characteristics", "characteristics", ""),
    Item("20c", "Comparison with the development data", "characteristics", ""),
    Item("21", "Participants and events in each analysis", "flow", ""),
    Item("22", "The full model", "methods", "whether the run's model/ folder is shared, and how"),
    Item("23a", "Performance, with intervals", "performance", ""),
    Item("23b", "Performance across centres", "groups", "all of it, unless the centre is a group"),
    Item("24", "Results of updating", "update", ""),
    Item("25", "Interpretation"),
    Item("26", "Limitations", "summary", "those of the data and the design"),
    Item("27a", "Poor or missing inputs in use"),
    Item("27b", "What users must do and know"),
    Item("27c", "Next steps"),
]
OF_DEVELOPMENT = {"9a", "12a", "12b", "12c", "15", "22", "27a", "27b"}


def tripod_table(headings: Mapping[str, str], is_external: bool, unanswered: Collection[str]) -> pd.DataFrame:
    """`headings` has those of the report's sections, by key. An item with none, or `unanswered`, is the author's."""
    rows = []
    for number, topic, section, left in ITEMS:
        heading = headings.get(section)
        if is_external and number in OF_DEVELOPMENT:
            heading, left = None, "nothing, as no model was developed"
        elif section == "update" and heading is None:
            left = f"{ALL}, if a model was updated"
        elif section and (heading is None or number in unanswered):
            heading, left = None, ALL
        rows.append({"Item": number, "Topic": topic, "In this report": heading, "The author must add": left or None})
    return pd.DataFrame(rows).fillna(NOTHING)
