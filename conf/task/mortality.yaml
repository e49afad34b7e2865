defaults:
  - /question@_here_
  - _self_

name: mortality
at: null # when it is asked: discharge (if null), admission, visit, year_end or a date
hours: null # after the admission, for at=admission; 24 if null
days: ${longest:${.horizons},90} # the window
horizons: null # in place of days, such as [365,1826]: a risk for each, and censored samples stay
gap_days: null # the window's first days; an outcome in them leaves the sample out
