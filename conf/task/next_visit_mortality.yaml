name: next_visit_mortality
min_age: 18 # younger patients give no sample
