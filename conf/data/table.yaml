defaults:
  - /source@_here_
  - _self_

name: table
features: ${features_named_in:${.columns}} # diagnoses, and those whose columns are listed below
icd_version: null # 9, 10 or other
ub04: null # whether discharged_to holds UB-04 statuses, in which 20 is died
visit_ids_per_patient: false
columns:
  patient_id: patient_id
  visit_id: visit_id
  admitted: admitted
  discharged: discharged
  code: code # or a list, for a wide table
  # Read when present:
  icd_version: icd_version
  died: died
  death_date: death_date
  birth_date: birth_date
  sex: sex
  inpatient: inpatient
  planned: planned
  discharged_to: discharged_to
  # Further inputs:
  procedures: []
  drugs: []
  labs: []
  demographics: []
  encounter: []
