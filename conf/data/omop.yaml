defaults:
  - /source@_here_
  - _self_

name: omop
codes: standard # or icd, which needs the concept table
inpatient_concepts: null # visit concepts that are stays; null has inpatient visits, and emergency or observation over two midnights
condition_types: null # condition type concepts to read; null reads every type
observation_periods: null # enrolment, which limits follow-up, span, which does not, or ignore; found from the periods if null
