name: mortality
days: 90 # the window after a discharge
min_age: 18 # younger patients give no sample
