"""The chapter of an ICD diagnosis token. The two versions share their chapters' names."""

from bisect import bisect_right

# The first category of each chapter in ICD-9 and in ICD-10.
CHAPTERS = [
    ("Infectious", "001", "A00"),
    ("Neoplasms", "140", "C00"),
    ("Endocrine and metabolic", "240", "E00"),
    ("Blood", "280", "D50"),
    ("Mental", "290", "F01"),
    ("Nervous and senses", "320", "G00"),
    ("Circulatory", "390", "I00"),
    ("Respiratory", "460", "J00"),
    ("Digestive", "520", "K00"),
    ("Genitourinary", "580", "N00"),
    ("Pregnancy", "630", "O00"),
    ("Skin", "680", "L00"),
    ("Musculoskeletal", "710", "M00"),
    ("Congenital", "740", "Q00"),
    ("Perinatal", "760", "P00"),
    ("Symptoms", "780", "R00"),
    ("Injury and poisoning", "800", "S00"),
    ("External causes", "E00", "V00"),
    ("Health status", "V01", "Z00"),
]
STARTS = {
    "icd9": sorted((start, name) for name, start, _ in CHAPTERS),
    "icd10": sorted([("U00", "Special purposes"), *((start, name) for name, _, start in CHAPTERS)]),
}


def chapter_of(token: str) -> str | None:
    system, _, code = token.partition(":")
    if system not in STARTS:
        return None
    return STARTS[system][max(bisect_right(STARTS[system], code, key=lambda entry: entry[0]) - 1, 0)][1]
