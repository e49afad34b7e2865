defaults:
  - /source@_here_
  - _self_

name: mimic3
