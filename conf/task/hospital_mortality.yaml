defaults:
  - /question@_here_
  - _self_

name: hospital_mortality
at: admission # or discharge, which reads the stay's own codes and is no forecast
hours: null # after the admission; 24 if null
gap_days: null # a death within so many days from then leaves the sample out
