defaults:
  - /source@_here_
  - /extract@_here_
  - _self_

name: tables
features: all # all that the layout names; or some of diagnoses, procedures, drugs, labs, measurements, demographics, encounter
layout: null # the YAML file that says what the tables hold; layout.yaml in data.path if null
