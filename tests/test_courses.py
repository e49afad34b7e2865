"""From timed results to the numbers of a step: their course, their scores, and nothing from the future."""

import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of
from hypothesis import given
from hypothesis import strategies as st

from mlrl import api
from mlrl.cohort.normal_scores import as_scores, fit_knots
from mlrl.data.histories import EncodedVisits, Histories

START = pd.Timestamp("2020-01-01")


def at(hours):
    return START + pd.Timedelta(hours=hours)


# Few hours, so that they often coincide; multiples of 24 are dates with no clock time.
hours = st.sampled_from([0, 9, 15, 24, 33, 48, 57, 60, 72, 96, 105, 240])
drawn_visits = st.lists(
    st.tuples(st.integers(0, 1), hours, st.sampled_from([0, 1, 6, 24, 48]), st.booleans()), min_size=1, max_size=4
)
drawn_results = st.lists(
    st.tuples(st.integers(0, 3), st.booleans(), hours, st.sampled_from("kn"), st.integers(-9, 9)), max_size=14
)


def records_from(visits, results):
    """A result names its visit, or only that visit's patient."""
    stays = [
        (patient, number, at(start), at(start + length), inpatient)
        for number, (patient, start, length, inpatient) in enumerate(visits)
    ]
    labs = [(visits[0][0], 0, at(-100), "k", 0)]
    for visit, is_named, hour, test, value in results:
        labs.append((visits[visit % len(visits)][0], visit % len(visits) if is_named else None, at(hour), test, value))
    return api.Records.from_frames(
        pd.DataFrame(stays, columns=["patient_id", "visit_id", "admitted", "discharged", "inpatient"]),
        pd.DataFrame(labs, columns=["patient_id", "visit_id", "time", "code", "value"]).assign(feature="measurements"),
    )


@pytest.fixture(scope="module")
def tokenizer():
    results = [(value + 9, True, 9, test, value) for test in "kn" for value in range(-9, 10)]
    records = records_from([(patient, 9, 6, True) for patient in range(19)], results)
    chosen = cohort_of("data.patients=50").tokenizer.model_copy(update={"features": records.metadata.features})
    selection = chosen.select(records, None, records.metadata)
    fitted, _ = chosen.fit(selection, np.ones(len(selection.steps), bool), np.array([0, 99]), 99, records.metadata)
    assert {"measurement:k", "measurement:n"} <= fitted.normal_scores.keys()
    return fitted


@given(drawn_visits, drawn_results, drawn_results, hours)
def test_no_measurement_after_a_samples_time_changes_its_input(tokenizer, visits, results, others, hour):
    def inputs(drawn):
        """Of a sample at that hour for each patient, and of each at a discharge by then."""
        records, time = records_from(visits, drawn), at(hour).to_datetime64().astype("M8[s]")
        store = EncodedVisits.encode(tokenizer.tokenize(records, None, records.metadata), tokenizer)
        everyone = np.arange(len(records.patients))
        found = []
        for anchors in (
            api.Anchors.at_times(records, everyone, np.full(len(everyone), time)),
            api.Anchors.at_end_of(records, np.arange(len(records.visits))),
        ):
            histories = Histories.at(store, anchors.take((anchors.last >= 0) & (anchors.time <= time)))
            batches = (histories[np.array([row])] for row in range(len(histories)))
            found += [(batch.codes.tolist(), batch.values.tolist(), batch.days_ago.tolist()) for batch in batches]
        return found

    earlier = [result for result in results if result[2] <= hour]
    assert inputs(earlier + [result for result in others if result[2] > hour]) == inputs(results)


@given(drawn_results)
def test_a_course_is_what_pandas_makes_of_the_rows(tokenizer, results):
    records = records_from([(0, -200, 500, True)], results)
    rows = pd.DataFrame([(-100, "k", 0), *(result[2:] for result in results)], columns=["hour", "test", "value"])
    by_test = rows.drop_duplicates().sort_values(["hour", "value"]).groupby("test")["value"]
    expected = by_test.agg(
        ["first", "last", "min", "max", "mean", lambda values: values.tail(-(-len(values) // 5)).mean(), "count"]
    ).to_numpy()
    assert tokenizer.select(records, None, records.metadata).courses.values == pytest.approx(expected)


@given(st.lists(st.floats(-1e30, 1e30, width=64), min_size=1, max_size=30), st.floats(-1e30, 1e30))
def test_normal_scores_keep_the_order_and_stay_small(training, new):
    values = np.sort(np.array([*training, new], np.float32))
    knots = fit_knots(np.array(training, np.float32))
    scores = as_scores(np.column_stack([*[values] * 6, np.ones_like(values)]), np.zeros(len(values), int), [knots])[
        :, 0
    ]
    assert (np.diff(scores) >= 0).all() and np.abs(scores).max() < 4
