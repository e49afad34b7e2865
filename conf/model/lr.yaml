# @package _global_
data:
  detail: true # full codes, the principal diagnosis and exact numbers
model:
  name: lr
  inverse_penalties: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10] # scikit-learn's C; validation chooses among them
  # experiment=paper leaves it the plain counts.
  last_visit: ${oc.select:protocol.last_visit,true} # adds the last visit's codes as features of their own
  log_counts: ${oc.select:protocol.beyond_counts,true} # reads log(1 + count)
  hierarchy: ${oc.select:protocol.beyond_counts,true} # also counts each level of the ICD tree, and each kind of code
  recency: ${oc.select:protocol.beyond_counts,true} # adds how long ago each code was last and first seen
  windows: ${oc.select:protocol.windows,[31,92,365]} # also counts within so many days before the sample
