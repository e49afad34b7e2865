name: labels
path: null
days: null # how long a label takes to be known; only data.test_after needs it
