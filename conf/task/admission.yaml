defaults:
  - readmission
  - _self_

name: admission
at: visit # when it is asked: visit, discharge, admission, year_end or a date
days: ${longest:${.horizons},365} # the window
