defaults:
  - /source@_here_
  - _self_

name: mimic4
observation_stays: null # outpatient, or else they count as inpatient
