defaults:
  - /question@_here_
  - _self_

name: diagnosis
codes: null # the outcome, such as [icd9:428,icd10:I50]; or a file of codes
incident: true # false keeps the patients who already have one of the codes
at: visit # when it is asked: visit, discharge, admission, year_end or a date
hours: null # after the admission, for at=admission; 24 if null
days: ${longest:${.horizons},365} # the window
horizons: null # in place of days, such as [365,1826]: a risk for each, and censored samples stay
gap_days: null # the window's first days; an outcome in them leaves the sample out
death: null # a death before the outcome is negative (if null) or positive; exclude leaves the sample out
