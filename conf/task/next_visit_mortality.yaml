defaults:
  - /question@_here_
  - _self_

name: next_visit_mortality
