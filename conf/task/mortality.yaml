name: mortality
days: 90
min_age: 18
