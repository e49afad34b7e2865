defaults:
  - /source@_here_
  - _self_

name: omop
codes: standard # or icd, which needs the concept table
inpatient_concepts: null # inpatient visits, and emergency or observation visits over two midnights; or a list
condition_types: null # every type counts
