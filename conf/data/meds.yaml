defaults:
  - /source@_here_
  - _self_

name: meds
