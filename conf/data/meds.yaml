defaults:
  - /source@_here_
  - _self_

name: meds
observation_stays: null # outpatient, or else they count as inpatient
