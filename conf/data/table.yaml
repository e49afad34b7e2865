defaults:
  - /source@_here_
  - /extract@_here_
  - _self_

name: table
features: ${features_named_in:${.columns}} # diagnoses, and those whose columns are listed below
columns:
  patient_id: patient_id # the heading of the patient's id
  visit_id: visit_id # of the visit's id
  admitted: admitted # of the visit's start
  discharged: discharged # of its end, blank if it has not ended
  code: code # of the diagnosis, or a list for a wide table
  # Read when present:
  icd_version: icd_version # of each code's ICD version, if there is one
  died: died # of the flag for a death in this visit, if there is one
  death_date: death_date # of the date of death, if there is one
  birth_date: birth_date # of the date of birth, if there is one
  sex: sex # of the sex, if there is one
  inpatient: inpatient # of the flag for a stay; without one, every visit is a stay
  planned: planned # of the flag for a planned admission, if there is one
  discharged_to: discharged_to # of the destination, if there is one
  # Further inputs:
  procedures: [] # headings of procedure codes
  drugs: [] # headings of drug names or codes
  labs: [] # headings that name abnormal tests
  measurements: [] # headings of tests, whose cells hold results
  demographics: [] # headings of facts about the patient, as numbers or text
  encounter: [] # headings of facts about the visit, as numbers or text
  inputs_at_admission: null # headings of further facts about the visit, which are known as it begins
  categories: [] # those among the last three whose digits are no numbers
  groups: [] # headings that results are reported by, such as race
