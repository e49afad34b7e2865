defaults:
  - /source@_here_
  - _self_

name: meds
observation_stays: null # inpatient, unless set to outpatient
