defaults:
  - /source@_here_
  - _self_

name: table
icd_version: null # 9, 10 or other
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
  # Further columns for data.features:
  procedures: []
  drugs: []
  labs: []
  demographics: []
  encounter: []
