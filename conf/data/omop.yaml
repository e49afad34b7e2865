defaults:
  - /source@_here_
  - _self_

name: omop
codes: standard # or icd, which needs the concept table
# Inpatient visit, emergency room and inpatient visit, inpatient hospital, intensive care.
inpatient_concepts: [9201, 262, 8717, 32037]
condition_types: null # every type counts
