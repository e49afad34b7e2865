"""Anchors, rules and outcomes: against the same rules as plain loops."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import worlds
from helpers import cohort_of, labels_of, planted_table, table_cohort, write_tables
from hypothesis import given
from hypothesis import strategies as st
from worlds import Event, Visit, at, known, records_of

from mlrl import api
from mlrl.cohort.describe import describe
from mlrl.cohort.tasks import build_task
from mlrl.errors import MlrlError
from mlrl.sources.periods import Periods

YEAR_END = known(72)
HEADER = "patient_id,visit_id,admitted,discharged,code,inpatient,died,death_date,birth_date\n"


def labels_by_hour(records, question):
    samples = build_task(question).samples(records, None, records.metadata.copy())
    hours = (samples.time - worlds.START.to_datetime64()) / np.timedelta64(1, "h")
    found = zip(samples.patient, hours.round(2), samples.label, strict=True)
    return sorted(sample for sample in found if sample[0] < 2)


def moments_by_loop(visits, anchor):
    """The hours at which one patient is asked, as docs/tasks.md has them."""
    stays = [visit for visit in visits if visit.inpatient]

    def is_out(hour):
        return not any(stay.start <= hour < known(stay.end) for stay in stays)

    if anchor == "admission":
        going_on = [(stay.start + 24, stay.end) for stay in stays]
        return sorted(hour for hour, end in going_on if (end > hour if end % 24 else end // 24 > hour // 24))
    if anchor == "year_end":
        return [YEAR_END] * (is_out(YEAR_END) and any(known(visit.end) <= YEAR_END for visit in visits))
    by_day = itertools.groupby(sorted(known(visit.end) for visit in visits), lambda hour: hour // 24)
    ends = [max(hours) for _, hours in by_day]
    return [hour for hour in ends if is_out(hour) and all(stay.start // 24 != hour // 24 for stay in stays)]


def is_within(hour, since, days):
    is_a_day = hour == known(hour // 24 * 24) or since % 24 == 0
    return hour // 24 <= since // 24 + days if is_a_day else hour <= since + 24 * days


@given(
    worlds.visits(may_overlap=False),
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2)), max_size=6),
    st.sampled_from([None, 336, 345]),
    st.fixed_dictionaries(
        {
            "days": st.sampled_from([2, 3, 12]),
            "gap_days": st.integers(0, 1),
            "index": st.sampled_from(["every", "first"]),
            "death": st.sampled_from(["negative", "positive", "exclude"]),
            "incident": st.booleans(),
            "exclude": st.sampled_from([[], ["icd9:402"]]),
        }
    ),
)
def test_a_diagnosis_question_equals_its_rules_written_as_loops(visits, codes, death, keys):
    codes = [(row % len(visits), word) for row, word in codes]
    records = records_of(visits, [Event(row, "diagnoses", True, None, word) for row, word in codes], (death, None))
    records = replace(records, metadata=replace(records.metadata, end=at(360 * 24).date()))
    for anchor in ("visit", "admission", "year_end"):
        expected = []
        for patient in range(2):
            coded = [(known(visits[row].end), word) for row, word in codes if visits[row].patient == patient]
            barred = {2} if keys["exclude"] else set()
            barred |= {1} if keys["incident"] else set()
            hours = moments_by_loop([visit for visit in visits if visit.patient == patient], anchor)
            hours = [hour for hour in hours if not any(when <= hour and word in barred for when, word in coded)]
            for hour in hours[: 1 if keys["index"] == "first" else None]:
                outcomes = [when for when, word in coded if word == 1 and when > hour]
                deaths = [known(death // 24 * 24)] if death and not patient else []
                outcomes += deaths if keys["death"] == "positive" else []
                label = any(is_within(when, hour, keys["days"]) for when in outcomes)
                died_first = not label and any(is_within(when, hour, keys["days"]) for when in deaths)
                in_gap = keys["gap_days"] and any(is_within(when, hour, keys["gap_days"]) for when in outcomes)
                if not in_gap and not (died_first and keys["death"] == "exclude"):
                    expected.append((patient, round(hour, 2), label))
        question = {"name": "diagnosis", "codes": ["icd9:401"], "at": anchor} | keys
        assert labels_by_hour(records, question) == sorted(expected), anchor


@pytest.mark.parametrize(
    ("stay", "fatal", "long"),
    [
        (Visit(0, 9, 33, True), None, None),  # it ends at the very hour
        (Visit(0, 9, 34, True, died=True), True, False),
        (Visit(0, 0, 24, True), None, None),  # a discharge that is only a date must lie on a later day
        (Visit(0, 9, 48, True), False, False),
        (Visit(0, 9, 9 + 7 * 24, True), False, False),
        (Visit(0, 9, 10 + 7 * 24, True, died=True), True, True),
        (Visit(0, 0, 1 + 7 * 24, True), False, False),  # seven calendar days
        (Visit(0, 9, None, True), None, True),  # by the end of the data
        (Visit(0, 9, 200, False), None, None),
    ],
)
def test_questions_about_one_stay(stay, fatal, long):
    for name, label in (("hospital_mortality", fatal), ("long_stay", long)):
        expected = [] if label is None else [(0, stay.start + 24, label)]
        assert labels_by_hour(records_of([stay], []), {"name": name}) == expected


def test_a_stay_that_has_ended_is_never_censored_and_an_open_one_must_be_long_already(tmp_path):
    table = HEADER + "1,1,2020-01-01,2020-01-30,4280,1,1,,\n2,2,2020-01-01,,4280,1,0,,\n3,3,2020-01-15,,4280,1,0,,\n"
    table += "4,4,2020-01-01,2020-01-04,4280,1,1,,\n"
    keys = ["data.end=2020-01-20", "data.features=all", "data.columns.inputs_at_admission=[inpatient]"]
    assert labels_of(table_cohort(tmp_path, table, "task=hospital_mortality", *keys)) == {"1": 1, "4": 1}
    assert labels_of(table_cohort(tmp_path, table, "task=hospital_mortality", "task.gap_days=2", *keys)) == {"1": 1}
    for death, label in (("negative", {"4": 0}), ("positive", {"4": 1}), ("exclude", {})):
        long_stays = table_cohort(tmp_path, table, "task=long_stay", f"task.death={death}", *keys)
        assert labels_of(long_stays) == {"1": 1, "2": 1} | label


def test_a_blank_discharge_or_date_of_death_gives_no_invented_label(tmp_path):
    table = HEADER + "1,1,2020-01-01,,4280,1,1,2020-01-05,\n2,2,2020-01-01,,4280,1,0,,\n2,3,2020-01-04,,4280,0,0,,\n"
    table += "4,4,2020-01-01,2020-01-04,4280,1,0,2090-01-01,\n5,5,2020-01-01,2020-01-04,4280,1,0,,\n"
    keys = ["data.features=all", "data.columns.inputs_at_admission=[inpatient]"]
    assert labels_of(table_cohort(tmp_path, table, "task=hospital_mortality", *keys)) == {"1": 1, "4": 0, "5": 0}
    assert labels_of(table_cohort(tmp_path, table, "task=long_stay", *keys)) == {"1": 0, "4": 0, "5": 0}
    assert labels_of(table_cohort(tmp_path, table, "task.at=admission", *keys)) == {"1": 1, "2": 0, "5": 0}
    with pytest.raises(MlrlError, match="lose the 1 of 1 fatal stays that have no discharge"):
        table_cohort(tmp_path, table, "task=hospital_mortality", "task.at=discharge")


def test_deaths_are_followed_from_the_last_visit_and_not_from_a_date(tmp_path):
    table = HEADER + "1,1,2020-12-01,2020-12-01,4280,1,0,2021-01-09,\n2,2,2020-11-30,2020-11-30,4280,1,0,2021-01-09,\n"
    keys = ["task.at=2020-12-31", "task.days=60", "data.follow_up_days=90"]
    assert labels_of(table_cohort(tmp_path, table, *keys)) == {"1": 1}


def test_risk_adjustment_reads_no_length_that_a_source_has_of_its_own(real_data):
    keys = ["task=hospital_mortality", "task.at=discharge", "data.features=all"]
    fields = cohort_of("data=diabetes130", f"data.path={real_data}/diabetes130", *keys).vocabulary.fields
    assert "age" in fields and not [field for field in fields if "hospital" in field or "discharge" in field]


def test_a_first_moment_is_the_first_under_observation():
    records = records_of([Visit(0, 0, 0, False), Visit(0, 48, 48, False)], [])
    periods = Periods.of(np.array([0]), np.array([at(24)], "M8[s]"), np.array(["NaT"], "M8[s]"))
    found = labels_by_hour(replace(records, periods=periods), {"name": "admission", "index": "first"})
    assert found == [(0, 72, False)]


def test_ages_and_history_are_those_at_the_samples_time(tmp_path):
    rows = [(1, "2019-01-01", "2003-01-01"), (2, "2020-07-04", "2002-12-31"), (3, "2020-07-05", "1955-12-31")]
    table = HEADER + "".join(
        f"{n},{n},{day},{day},4280,1,0,,{birth}\n" for n, day, birth in [*rows, (4, "2020-01-01", "")]
    )

    def asked(*keys):
        return set(labels_of(table_cohort(tmp_path, table, "task=admission", "task.at=2020-12-31", *keys)))

    assert asked() == {"2", "3", "4"}
    assert asked("task.min_age=19") == {"3"}
    assert asked("task.min_age=0", "task.max_age=64") == {"1", "2"}
    assert asked("task.min_age=0", "task.history_days=180") == {"1", "2", "4"}


def test_a_first_moment_that_is_lost_is_not_replaced_and_each_step_is_counted(tmp_path):
    days = {1: ["2020-01-01", "2020-01-10", "2020-03-01"], 2: ["2020-01-01", "2020-02-01"], 3: ["2020-12-20"]}
    table = HEADER + "".join(f"{n},{n}{day},{day},{day},4280,1,0,,\n" for n in days for day in days[n])
    keys = ["task=readmission", "task.index=first", "task.days=60", "task.gap_days=10", "data.end=2020-12-31"]
    cohort = table_cohort(tmp_path, table, *keys)
    assert labels_of(cohort) == {"22020-01-01": 1}
    assert [tuple(step.values()) for step in describe(cohort)["flow"]] == [
        ("visits", 6),
        ("visits after the patient's first that qualifies", 3),
        ("forecasts whose window runs past the end of the data, 2020-12-31", 2),
        ("forecasts with the outcome within the gap of 10 days", 1),
    ]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 12), st.integers(0, 4)), max_size=6))
def test_periods_that_touch_become_one(drawn):
    def days(numbers):
        return np.datetime64("2020-01-01", "s") + np.array(numbers, "m8[D]")

    patient = np.array([row[0] for row in drawn], int)
    periods = Periods.of(patient, days([row[1] for row in drawn]), days([row[1] + row[2] for row in drawn]))
    for owner in set(patient):
        covered = {day for own, start, length in drawn if own == owner for day in range(start, start + length + 1)}
        start, end = periods.around(np.full(20, owner), days(range(20)))
        for day in range(20):
            assert (start[day] <= days(day) <= end[day]) == (day in covered)
            if day in covered:
                assert end[day] == days(next(last for last in range(day, 20) if last + 1 not in covered))


def omop_with_periods(folder, ends):
    """Everyone's one stay ends on another day. `ends` gives the days from there to the end of each period."""
    left = pd.Timestamp("2020-01-05") + pd.to_timedelta(range(len(ends)), "D")
    people = pd.DataFrame({"person_id": range(1, len(ends) + 1)})
    visits = people.assign(visit_occurrence_id=people["person_id"], visit_start_date="2020-01-01", visit_end_date=left)
    tables = {
        "person": people.assign(gender_concept_id=8507, year_of_birth=1950),
        "visit_occurrence": visits.assign(visit_concept_id=9201),
        "condition_occurrence": visits.assign(
            condition_concept_id=7, condition_start_date=left, condition_type_concept_id=1
        ),
        "observation_period": people.assign(
            observation_period_start_date="2019-01-01", observation_period_end_date=left + pd.to_timedelta(ends, "D")
        ),
    }
    path = write_tables(folder, **{name: table.to_csv(index=False) for name, table in tables.items()})
    return "data=omop", path, "task=readmission", "data.end=2022-01-01"


@pytest.mark.parametrize(
    ("ends", "setting", "kept", "counted"),
    [
        ([29, 30, 200, 400], "null", 3, 1),
        ([29, 30, 200, 400], "span", 4, 1),
        ([0, 0, 0, 90], "null", 4, 3),
        ([0, 0, 0, 90], "enrolment", 1, 3),
        ([14] * 12, "null", 12, 12),
    ],
)
def test_an_observation_period_ends_follow_up_if_it_is_an_enrolment(tmp_path, ends, setting, kept, counted):
    cohort = cohort_of(*omop_with_periods(tmp_path, ends), f"data.observation_periods={setting}")
    counts = cohort.metadata.excluded + cohort.metadata.noted
    assert len(cohort.samples) == kept
    assert [count for reason, count in counts.items() if "observ" in reason] == [counted]


def test_observation_periods_that_cannot_be_read_can_be_done_without(tmp_path):
    overrides = omop_with_periods(tmp_path, [29, 400])
    (tmp_path / "observation_period.csv").write_text("person_id,start\n1,2020-01-01\n")
    with pytest.raises(MlrlError, match="observation_periods=ignore"):
        cohort_of(*overrides)
    assert len(cohort_of(*overrides, "data.observation_periods=ignore").samples) == 2
    (tmp_path / "observation_period.csv").write_text("")
    assert len(cohort_of(*overrides).samples) == 2


def test_the_sentence_says_every_rule():
    keys = {"at": "year_end", "index": "first", "min_age": 40, "max_age": 75, "history_days": 180, "lookback_days": 730}
    keys |= {"require": ["icd10:E11", "drug:metformin"], "exclude": ["icd10:N18"], "gap_days": 30, "death": "exclude"}
    assert build_task({"name": "diagnosis", "codes": ["icd10:I50"]} | keys).in_words() == (
        "At each patient's first eligible year end, for patients aged 40 to 75 who are alive, are observed, are not in "
        "hospital, have had a visit, have 180 days of history or more, have a record of icd10:E11 or drug:metformin "
        "and have no record of icd10:N18, from the last 730 days of records, the risk of a first record of icd10:I50 "
        "within 365 days, given none within 30 days; a death before that leaves the sample out."
    )
    assert "no forecast" in build_task({"name": "hospital_mortality", "at": "discharge"}).in_words()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task=diagnosis"], "needs task.codes"),
        (["task=diagnosis", "task.codes=[icd10:I50]"], "finds nothing in this data for task.codes.*like icd9:"),
        (["task.require=[drug:heparin]"], "finds nothing in this data for task.require"),
        (["task.at=tomorrow"], "use discharge, admission, visit, year_end or a date"),
        (["task.hours=12"], "task.hours=12: it counts from an admission"),
        (["task.gap_days=90"], "leaves nothing of task.days=90"),
        (["task.max_age=10"], "below task.min_age=18"),
        (["task=long_stay", "task.at=visit"], "task.at must be admission"),
        (["task=long_stay", "task.hours=168"], "longer than task.days=7 already"),
        (["task=hospital_mortality"], "nothing to read: none of the diagnoses.*Add demographics, encounter"),
        (["task.at=2020-06-01", "data.shifted_dates=true"], "needs real calendar dates"),
        (["task.at=year_end", "data.shifted_dates=true", "data.end=null"], "who was followed then"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_with_the_reason(tmp_path, overrides, message):
    first_stays = planted_table(40).loc[lambda table: table["visit_id"].str.endswith("-0")]
    with pytest.raises(MlrlError, match=message):
        table_cohort(tmp_path, first_stays, *overrides)


def test_a_question_is_kept_in_a_file_and_typed_keys_go_before_it(tmp_path, planted_file):
    (tmp_path / "task").mkdir()
    (tmp_path / "codes.txt").write_text("icd9:428\n")
    keys = "name: diagnosis\nat: 2021-03-01\ndays: 200\nrequire: [icd9:500-510, 'measurement:k>=5']\n"
    (tmp_path / "mine.yaml").write_text(keys + "codes: codes.txt\n")
    (tmp_path / "task/mine.yaml").write_text(f"defaults: [diagnosis, _self_]\n{keys}codes: [icd9:428]\n")
    data = ["data=table", f"data.path={planted_file}", "task.days=300"]
    typed = ["task.at=2021-03-01", "task.require=[icd9:500-510,measurement:k>=5]", "task.codes=icd9:428"]
    expected = api.cohort("task=diagnosis", *typed, *data).description
    assert expected["positives"] and "within 300 days" in expected["task"]
    assert api.cohort(*data, f"task={tmp_path}/mine.yaml").description == expected
    assert api.cohort("task=mine", *data, config_dir=tmp_path).description == expected


def test_an_input_that_gives_the_outcome_away_is_named_from_training_patients_alone(tmp_path):
    table = planted_table(300).query("code != '4280'")
    last = table.groupby("patient_id")["admitted"].transform("max") == table["admitted"]
    dies, noise = last & table["death_date"].notna(), table["visit_id"].map(len) + table["admitted"].dt.day / 10
    table = table.assign(plan=np.where(dies, "comfort", "full"), score=noise + 9 * dies, noise=noise)

    def notes(frame, column):
        cohort = table_cohort(tmp_path, frame, f"data.columns.encounter=[{column}]")
        return " ".join(note for note in cohort.metadata.notes if "gives the outcome away" in note)

    assert "plan:comfort, in 100% of the positive samples and 0.0% of the others" in notes(table, "plan")
    assert "score, whose value has an AUROC of 1.00" in notes(table, "score")
    assert not notes(table, "noise")
    training = table_cohort(tmp_path, table).splits_table().query("split == 'train'")["patient_id"]
    assert not notes(table.assign(plan=table["plan"].mask(table["patient_id"].isin(training), "full")), "plan")
