name: labels
path: null # a file of patient_id, time and label
days: null # how long a label takes to be known; only data.test_after needs it
