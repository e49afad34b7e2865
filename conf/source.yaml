# The keys that every source has. docs/sources.md and docs/tasks.md explain them.
path: null
code_level: category # category, first3 or full
features: [diagnoses] # more of procedures, drugs, labs, demographics, encounter; or all
icd_map: null
end: null
shifted_dates: null # true if each patient's dates were moved; MIMIC is recognised
follow_up_days: null # for how long after a discharge deaths are known, if not until the end
encoding: utf-8
day_first: null
pad_codes: false
max_visits: 100
max_vocabulary: 20000
fold: 0
split_seed: 0
splits: null
test_after: null
