# The further keys of your own tables.
icd_version: null # 9, 10 or other; found from the codes if null
ub04: null # whether discharged_to holds UB-04 statuses, in which 20 is died
visit_ids_per_patient: false # true if each patient's visits are numbered afresh
