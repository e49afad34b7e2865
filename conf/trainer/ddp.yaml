defaults:
  - default
  - _self_

strategy: ddp # shares each batch among the processes
devices: 2 # on each node
num_nodes: 1 # how many machines
