defaults:
  - /source@_here_
  - _self_

name: synthetic
patients: 7537 # how many to make up
seed: 0 # for drawing them
