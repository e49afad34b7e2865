#!/usr/bin/env bash
# Test every model once on Diabetes-130's locked patients: locked.sh DATA_ZIP OUT_FOLDER
# Each rival has the best settings of its search for that task; mlrl and mlrl_plus have their defaults.
set -euo pipefail
data=$1 out=$2
python "$(dirname "$0")/locked_patients.py" "$data" "$out"

while read -r task settings; do
    for features in diagnoses all; do
        # shellcheck disable=SC2086
        mlrl train -m data=diabetes130 data.path="$data" data.splits="$out/locked.csv" task="$task" \
            data.features="$features" $settings seed=0,1,2 logger=csv hydra/launcher=joblib \
            hydra.sweep.dir="$out/$task-$features" </dev/null
    done
done <<'SETTINGS'
next_visit_mortality model=mlrl,mlrl_plus
next_visit_mortality model=lr
next_visit_mortality model=lightgbm model.feature_fraction=0.1 model.lambda_l2=100
next_visit_mortality model=retain optimizer.learning_rate=0.003 optimizer.weight_decay=0.3
next_visit_mortality model=transformer model.code_dropout=0.05 model.dropout=0.3 model.layers=1 model.width=32 optimizer.learning_rate=0.0003 optimizer.weight_decay=0.3
readmission model=mlrl,mlrl_plus
readmission model=lr
readmission model=lightgbm model.min_data_in_leaf=20 model.num_leaves=31
readmission model=retain model.code_dropout=0.4 model.dropout=0.1 optimizer.learning_rate=0.0003
readmission model=transformer model.code_dropout=0.1 model.dropout=0.5 optimizer.weight_decay=1.0
SETTINGS
