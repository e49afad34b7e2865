"""Diabetes 130-US Hospitals, 1999-2008 (Clore, Cios, DeShazo and Strack; UCI data set 296; CC BY 4.0)."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
lazy import pooch

from mlrl.arrays import run_starts
from mlrl.errors import MlrlError
from mlrl.files import replacing
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble
from mlrl.sources.codes import Codes, Owner, number_codes, rows_of, text_codes
from mlrl.sources.column import Column
from mlrl.sources.records import DESTINATION, Metadata, Records, make_patients, make_visits
from mlrl.sources.scan import scan
from mlrl.sources.source import Source
from mlrl.sources.times import NO_TIME

Settings = Source
URL = "https://archive.ics.uci.edu/static/public/296/diabetes+130-us+hospitals+for+years+1999-2008.zip"
CSV_NAME = "diabetic_data.csv"
CSV_SHA256 = "0689e7ec031237dc63031b938805c48377748761a3b26acab621567afa24df97"
DEATHS = (11, 19, 20, 21)
DIAGNOSES = ["diag_1", "diag_2", "diag_3"]
CORE = ["encounter_id", "patient_nbr", "gender", "age", "discharge_disposition_id", "readmitted"]
COUNTS = [
    "time_in_hospital", "num_lab_procedures", "num_procedures", "num_medications", "number_outpatient",
    "number_emergency", "number_inpatient", "number_diagnoses",
]  # fmt: skip
CATEGORIES = [
    "admission_type_id",
    "admission_source_id",
    "payer_code",
    "medical_specialty",
    "weight",
    "change",
    "diabetesMed",
]
LABS = ["max_glu_serum", "A1Cresult"]
DRUGS = [
    "metformin", "repaglinide", "nateglinide", "chlorpropamide", "glimepiride", "acetohexamide", "glipizide",
    "glyburide", "tolbutamide", "pioglitazone", "rosiglitazone", "acarbose", "miglitol", "troglitazone", "tolazamide",
    "examide", "citoglipton", "insulin", "glyburide-metformin", "glipizide-metformin", "glimepiride-pioglitazone",
    "metformin-rosiglitazone", "metformin-pioglitazone",
]  # fmt: skip
COLUMNS = {
    "diagnoses": DIAGNOSES,
    "drugs": DRUGS,
    "labs": LABS,
    "demographics": ["race"],
    "encounter": COUNTS + CATEGORIES,
}


@SOURCES.register("diabetes130")
class Diabetes130Source(Source):
    def read(self) -> Records:
        return _read(self)


def _read(settings: Source) -> Records:
    asked = {*settings.features, *settings.task_features}
    wanted = [name for feature, names in COLUMNS.items() if {feature, "all"} & asked for name in names]
    with _csv_file(settings.existing_path() if settings.path else _download()) as path:
        table, copies = scan(path, CORE + wanted, encoding=settings.encoding).without_repeats("encounter_id")
        # Anything but the published file may be someone's own records in the same layout.
        metadata = Metadata(dated=False, flags_readmission=True, age_band_years=10, public=_is_published(path))
    metadata.exclude("repeated rows of a visit", copies)
    metadata.fields = {"age", "sex", DESTINATION, *(name.lower() for name in wanted)}
    rows = np.arange(len(table))
    patient = table["patient_nbr"].ids()
    present, patient_row = np.unique(patient.rows, return_inverse=True)
    undated = np.full(len(present), NO_TIME)
    in_order = np.lexsort((table["encounter_id"].numbers(), patient_row))
    first_visit = in_order[run_starts(patient_row[in_order])]
    patients = make_patients(patient.values.take(present), undated, table["gender"][first_visit], undated)
    disposition = table["discharge_disposition_id"].ids(optional=True)
    visits = make_visits(
        table["encounter_id"].ids().text(),
        patient_row,
        undated[patient_row],
        undated[patient_row],
        died=disposition.among(DEATHS),
        survived=~disposition.among(DEATHS),
        readmitted=table["readmitted"].among(["<30"]),
        age=table["age"].map(lambda band: band.lstrip("[").partition("-")[0]).numbers() + 5,
    )

    def diagnoses() -> list[Codes]:
        code = Column.concatenate([table[name] for name in DIAGNOSES])
        padding = settings.model_copy(update={"pad_codes": True})
        visit, version = np.tile(rows, len(DIAGNOSES)), Column.constant("9", len(code))
        codes, in_first_column = icd.diagnosis_codes(visit, code, version, padding, metadata), rows_of(code) < len(rows)
        return [codes.with_principal(in_first_column).owned_by(Owner(visit))]

    def fields(names: list[str], absent: str = "") -> list[Codes]:
        given = {name: ~table[name].among([absent]) for name in names}
        return [text_codes(name.lower(), rows[keep], table[name][keep]) for name, keep in given.items()]

    def encounter() -> list[Codes]:
        counts = [number_codes(name, rows, table[name].numbers()) for name in COUNTS]
        return [*counts, *fields(CATEGORIES), text_codes(DESTINATION, rows, disposition)]

    readers = {
        "diagnoses": diagnoses,
        "drugs": lambda: fields(DRUGS, absent="No"),
        "labs": lambda: fields(LABS, absent="None"),
        "demographics": lambda: fields(["race"]),
        "encounter": encounter,
    }
    return assemble(settings, patients, visits, readers, metadata)


def _is_published(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == CSV_SHA256


@contextmanager
def _csv_file(path: Path) -> Iterator[Path]:
    if path.is_dir():
        found = [*sorted(path.rglob(CSV_NAME)), *sorted(path.glob("*.zip"))]
        if not found:
            raise MlrlError(f"data.path={path} holds neither {CSV_NAME} nor its zip.")
        path = found[0]
    if path.suffix.lower() != ".zip":
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if Path(name).name == CSV_NAME]
                if not members:
                    raise MlrlError(f"{path} does not hold {CSV_NAME}. Check data.path.")
                extracted = archive.extract(members[0], scratch)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise MlrlError(f"{path} is damaged or cut off ({error}). Copy it again.") from None
        yield Path(extracted)


def _download() -> Path:
    """Copies of the zip differ, so the hash is that of the CSV inside, and only the checked CSV is kept."""
    cached = Path(pooch.os_cache("mlrl")) / CSV_NAME
    if cached.exists() and _is_published(cached):
        return cached
    remedy = "Download the data set's zip yourself and give it as data.path."
    pooch.get_logger().setLevel("WARNING")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            archive = pooch.retrieve(URL, known_hash=None, fname="diabetes130.zip", path=scratch)
        except OSError as error:
            raise MlrlError(f"Cannot download {URL} ({type(error).__name__}). {remedy}") from None
        with _csv_file(Path(archive)) as path:
            if not _is_published(path):
                raise MlrlError(f"The download from {URL} does not have the published checksum. {remedy}")
            with replacing(cached, private=False) as draft:
                shutil.copyfile(path, draft)
    return cached
