# The keys that every forecast has. docs/tasks.md explains them.
index: null # first keeps only each patient's first moment that qualifies; every if null
require: null # codes of which one must be known by then, such as [icd9:250,icd10:E11]; or a file of them
exclude: null # codes of which none may be known by then; or a file of them
min_age: 18 # younger patients give no sample
max_age: null # nor do older ones
history_days: null # the least time since observed_from, or else since the first visit
lookback_days: null # how far back inputs reach; with no limit if null
