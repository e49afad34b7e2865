# @package _global_
model:
  name: lr
  inverse_penalties: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10] # scikit-learn's C; validation chooses among them
  last_visit: ${oc.select:protocol.last_visit,true} # adds the last visit's codes as features of their own
