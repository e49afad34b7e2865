defaults:
  - default
  - _self_

strategy: ddp
devices: 2 # on each node
num_nodes: 1
