name: readmission
days: 30
unplanned: false
min_age: 18
