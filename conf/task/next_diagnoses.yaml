defaults:
  - /question@_here_
  - _self_

name: next_diagnoses
at: visit # when it is asked: visit, discharge, year_end or a date
