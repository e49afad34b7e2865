defaults:
  - /question@_here_
  - _self_

name: long_stay
at: admission # the only choice
hours: null # after the admission; 24 if null
days: 7 # a stay is long if it lasts more than so many times 24 hours
death: null # a death before that is negative (if null) or positive; exclude leaves the sample out
