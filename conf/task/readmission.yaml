defaults:
  - /question@_here_
  - _self_

name: readmission
at: null # when it is asked: discharge (if null), admission, visit, year_end or a date
hours: null # after the admission, for at=admission; 24 if null
days: ${longest:${.horizons},30} # the window
horizons: null # in place of days, such as [365,1826]: a risk for each, and censored samples stay
gap_days: null # the window's first days; an outcome in them leaves the sample out
death: null # a death before the outcome is negative (if null) or positive; exclude leaves the sample out
unplanned: false # true ignores planned admissions
