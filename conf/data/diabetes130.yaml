defaults:
  - /source@_here_
  - _self_
  - override /task: next_visit_mortality # it has no dates

name: diabetes130
