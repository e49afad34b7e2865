"""The features of lr and lightgbm, and the further outcomes of mlrl_plus, beside plain loops."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import config_of, table_cohort
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlrl.cohort.outcomes import OUTCOMES, RELATED
from mlrl.cohort.splits import TRAIN
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.models import build_model, embedding
from mlrl.models.history_counts import distinct_columns

TOKENS = ["<unknown>", "icd9:428", "icd9:4280", "icd9:4109", "drug:x"]
# Any visit; Circulatory, 42, diagnoses, 428, 41, 410 and drugs; and each token.
ITEMS = [None, {1, 2, 3}, {1, 2}, {1, 2, 3}, {1, 2}, {3}, {3}, {4}, {0}, {1}, {2}, {3}, {4}]
visits = st.tuples(st.sampled_from([0, 31, 32, 400]), st.sets(st.integers(0, 4)))


@given(st.lists(st.lists(visits, min_size=1, max_size=4), min_size=1, max_size=3))
def test_groups_windows_and_recency_are_what_a_loop_counts(drawn):
    histories = [sorted(history, key=lambda visit: -visit[0]) for history in drawn]
    steps = [visit for history in histories for visit in history]
    batch = Batch.gather(
        np.array([token for _, tokens in steps for token in sorted(tokens)], int),
        np.cumsum([0, *(len(tokens) for _, tokens in steps)]),
        np.arange(len(steps)),
        np.array([len(history) for history in histories]),
        np.array([days for days, _ in steps]),
    )
    model = build_model(config_of("model=lightgbm", "model.windows=[31]")["model"], Vocabulary(TOKENS, {}))
    features = model.features(batch).toarray()
    assert features.shape[1] == len(model.kept)
    for found, history in zip(np.delete(features, 14 + np.arange(model.feature_count), 1), histories, strict=True):
        seen = [[(days, 1 if item is None else len(item & tokens)) for days, tokens in history] for item in ITEMS]
        nearness = [[90 / (90 + days) for days, count in item if count] or [0] for item in seen]
        assert found.tolist() == pytest.approx(
            [
                *(sum(count for _, count in group) for group in seen[1:8]),
                *(group[-1][1] for group in seen[1:8]),
                *(sum(count for days, count in item if days <= 31) for item in seen),
                *map(max, nearness),
                *map(min, nearness),
            ]
        )


def test_only_the_first_of_equal_columns_is_kept():
    columns = [[1, 0, 2], [0, 1, 2], [1, 0, 2], [2, 0, 1], [0, 1, 2]]
    assert distinct_columns(sparse.csr_matrix(np.transpose(columns))).tolist() == [True, True, False, True, False]


def test_numbers_add_the_same_by_a_product_as_by_looking_up(monkeypatch):
    vocabulary = Vocabulary(["<unknown>", "a", "b"], {}, dict.fromkeys("ab", ([0.0], [0.0])))
    values = np.random.default_rng(0).random((4, 7), np.float32) * np.float32([[1], [1], [0], [1]])
    batch = Batch.gather(np.array([1, 2, 0, 2]), np.array([0, 2, 3, 4]), np.arange(3), np.array([3]), values=values)
    layer = embedding.CodeEmbedding(vocabulary, 5)
    by_product = layer.sum_by_visit(batch)
    monkeypatch.setattr(embedding, "DENSE_ENOUGH", 0)
    torch.testing.assert_close(layer.sum_by_visit(batch), by_product)


def related_in(tmp_path, *overrides):
    """Patient n stays for n % 25 + 2 days, and dies 10 n days after. Gives the training patients' RELATED by n."""
    number, day = np.arange(1, 61), pd.Timedelta(days=1)
    discharged = pd.Timestamp("2020-01-01") + (number % 25 + 2) * day
    table = pd.DataFrame({"patient_id": number, "visit_id": number, "admitted": "2020-01-01", "code": "4280"}).assign(
        discharged=discharged,
        death_date=discharged + 10 * number * day,
        discharged_to=np.where(number % 3, "home", "snf"),
        sex="F",
    )
    cohort = table_cohort(tmp_path, table, "data.features=all", *overrides)
    histories = CohortDataModule(cohort, 10, 0).every_visit
    patient = cohort.tokens.steps.patient[histories.last]
    assert (cohort.split[patient] == TRAIN).all()
    ids = cohort.records.patients.id.take(patient).to_numpy(zero_copy_only=False).astype(int)
    return pd.DataFrame(histories.targets[:, 1 + len(OUTCOMES) :], ids, RELATED)


def test_the_outcome_is_also_known_over_other_windows_as_far_as_the_data_goes(tmp_path):
    related = related_in(tmp_path, "task.days=100", "data.end=2020-08-01")
    assert related["half_window"].tolist() == (related.index <= 5).tolist()
    assert related["longer_window"].tolist() == (related.index <= 15).tolist()
    assert related.drop(columns=["half_window", "longer_window"]).isna().all(axis=None)


def test_a_window_inside_the_gap_is_passed_over(tmp_path):
    related = related_in(tmp_path, "task.days=100", "task.gap_days=60")
    assert related["half_window"].isna().all() and related["longer_window"].any()


def test_no_window_reaches_past_test_after(tmp_path):
    related = related_in(tmp_path, "task.days=100", "data.test_after=2020-05-15")
    assert related["half_window"].notna().all() and related["longer_window"].isna().all()


def test_a_sample_within_a_stay_learns_how_long_it_lasts_and_where_it_leads(tmp_path):
    related = related_in(tmp_path, "task=hospital_mortality")
    assert related["stay_over_10_days"].tolist() == (related.index % 25 + 2 > 10).tolist()
    assert related["second_destination"].tolist() == (related.index % 3 == 0).tolist()
    assert related[["half_window", "third_destination"]].isna().all(axis=None)
