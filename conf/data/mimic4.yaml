defaults:
  - /source@_here_
  - _self_

name: mimic4
observation_stays: null # inpatient, unless set to outpatient
