"""From a layout and its files to Records. One table, several tables and frames all come this way."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from mlrl.sources.assemble import assemble
from mlrl.sources.codes import Codes, field_codes, text_codes
from mlrl.sources.extract_events import EventsReader
from mlrl.sources.extract_files import ExtractFiles
from mlrl.sources.extract_visits import Section, Subjects
from mlrl.sources.features import CodeReader
from mlrl.sources.owners import Owners
from mlrl.sources.records import DESTINATION, Metadata, Records, Visits
from mlrl.sources.source import ExtractSource


def read_extract(
    files: ExtractFiles, settings: ExtractSource, metadata: Metadata, may_lack: Collection[str] = ()
) -> Records:
    """`may_lack` names features that are read as empty if the layout has no entry for them."""
    subjects = Subjects(files, settings, metadata)
    owners = Owners(subjects.patients, subjects.visits)
    by_feature: dict[str, list[CodeReader]] = defaultdict(list)
    if subjects.of_patients and subjects.of_patients.entry.inputs:
        by_feature["demographics"].append(partial(_patient_inputs, subjects.of_patients, subjects.visits, metadata))
    visits = files.layout.visits
    if visits.inputs or visits.inputs_at_admission or metadata.dated:
        by_feature["encounter"].append(partial(_visit_inputs, subjects.of_visits, visits.inputs_at_admission, metadata))
    for entry in files.layout.events:
        by_feature[entry.feature].append(
            EventsReader(entry, files, subjects.of_visits, owners, settings, metadata).read
        )

    empty = set(may_lack) - by_feature.keys()
    readers = {feature: partial(_one_after_another, by_feature[feature], metadata) for feature in [*by_feature, *empty]}
    records = assemble(settings, subjects.patients, subjects.visits, readers, metadata, empty)
    metadata.unused_columns = files.unused_columns()
    return records


def _one_after_another(readers: list[CodeReader], metadata: Metadata) -> Iterator[Codes]:
    versions = set()
    for read in readers:
        yield from read()
        versions.add(metadata.conventions.icd_version)
    if len(versions) > 1:  # each file has shown its own
        metadata.observe(icd_version=None)


def _patient_inputs(patients: Section, visits: Visits, metadata: Metadata) -> Iterator[Codes]:
    """Each of a patient's visits has them."""
    rows = np.flatnonzero(visits.patient >= 0)
    for heading in patients.entry.inputs:
        values = patients.rows.text(patients.table[heading])[visits.patient[rows]]
        for codes in field_codes(heading, rows, values, patients.entry.is_category(heading), metadata):
            yield replace(codes, from_start=True)


def _visit_inputs(visits: Section, at_admission: list[str], metadata: Metadata) -> Iterator[Codes]:
    for heading in dict.fromkeys([*visits.entry.inputs, *at_admission]):
        if heading in visits.table:
            is_category = visits.entry.is_category(heading)
            for codes in field_codes(heading, visits.rows.row, visits.table[heading], is_category, metadata):
                yield replace(codes, from_start=heading in at_admission)
    yield text_codes(DESTINATION, visits.rows.row, visits[DESTINATION])
