name: next_visit_mortality
min_age: 18
