name: readmission
days: 30 # the window after a discharge
unplanned: false # true ignores planned admissions
min_age: 18 # younger patients give no sample
