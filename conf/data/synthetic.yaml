defaults:
  - /source@_here_
  - _self_

name: synthetic
patients: 7537
seed: 0
