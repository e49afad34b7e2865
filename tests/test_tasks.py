import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of, labels_of, planted_table, samples_of, table_cohort
from hypothesis import given
from hypothesis import strategies as st

from mlrl.cohort.describe import describe
from mlrl.cohort.fingerprints import fingerprints
from mlrl.cohort.splits import LEFT_OUT, TEST, TRAIN, VAL
from mlrl.errors import MlrlError

HEAD = "patient_id,visit_id,admitted,discharged,code,died,death_date,inpatient,planned,birth_date\n"
START = pd.Timestamp("2020-01-01")


def rows(*lines):
    return HEAD + "".join(line + "," * (HEAD.count(",") - line.count(",")) + "\n" for line in lines)


def test_visits_are_ordered_by_time_not_by_id(tmp_path):
    cohort = table_cohort(
        tmp_path, rows("a,100,2020-06-01,2020-06-02,4280", "a,200,2020-01-01,2020-01-02,2500"), "task=readmission"
    )
    assert samples_of(cohort)["a", "100"] == (0, [["icd9:250"], ["icd9:428"]])


def test_the_order_of_rows_changes_no_sample_and_no_split(tmp_path):
    table = planted_table(80)
    first, second = (
        table_cohort(tmp_path, t, "data.features=all") for t in (table, table.sample(frac=1, random_state=1))
    )
    assert samples_of(first) == samples_of(second)
    assert first.splits_table().equals(second.splits_table())
    assert fingerprints(first) == fingerprints(second)


@pytest.mark.parametrize(("admitted", "label"), [("2020-02-15", 1), ("2020-03-11 10:00", 1), ("2020-03-11 10:01", 0)])
def test_a_readmission_is_counted_in_hours_from_discharge(tmp_path, admitted, label):
    text = rows("a,1,2020-01-01,2020-02-10 10:00,4280", f"a,2,{admitted},2020-04-01,4280")
    assert labels_of(table_cohort(tmp_path, text, "task=readmission"))["1"] == label


@pytest.mark.parametrize(("death", "label"), [("2020-01-02", 1), ("2020-04-01 23:00", 1), ("2020-04-02", 0)])
def test_a_death_is_counted_in_calendar_days(tmp_path, death, label):
    assert labels_of(table_cohort(tmp_path, rows(f"a,1,2020-01-01,2020-01-02 09:00,4280,0,{death}"))) == {"1": label}


def test_outpatient_and_planned_visits(tmp_path):
    text = rows(
        "a,1,2020-01-01,2020-01-02,4280,0,,1,0", "a,2,2020-01-05,,2500,0,,no", "a,3,2020-01-20,2020-01-21,4019,0,,1,yes"
    )
    assert labels_of(table_cohort(tmp_path, text, "task=readmission")) == {"1": 1, "3": 0}
    cohort = table_cohort(tmp_path, text, "task=readmission", "task.unplanned=true")
    assert labels_of(cohort) == {"1": 0, "3": 0}
    assert samples_of(cohort)["a", "3"][1] == [["icd9:428"], ["icd9:250"], ["icd9:401"]]


def test_each_reason_for_no_forecast_is_counted(tmp_path):
    cohort = table_cohort(
        tmp_path,
        rows(
            "fatal,1,2020-01-01,2020-01-02,4280,1",
            "fatal,2,2020-02-01,2020-02-02,4280,0",
            "moved,3,2020-01-01,2020-01-05,4280,0",
            "moved,4,2020-01-05,2020-01-09,4280,0",
            "child,5,2020-01-01,2020-01-02,4280,0,,,,2002-01-02",
            "adult,6,2020-01-01,2020-01-02,4280,0,,,,2002-01-01",
            "late,7,2020-01-02,2020-01-03,4280,0,2020-01-01",
            "open,8,2020-01-01,,4280,0",
        ),
    )
    assert set(labels_of(cohort)) == {"4", "6"}
    assert sorted(count for reason, count in cohort.metadata.excluded.items() if "tokens" not in reason) == [
        1,
        1,
        1,
        1,
        2,
    ]


def test_a_stay_that_has_not_ended_is_a_readmission_with_no_known_outcome(tmp_path):
    text = rows("a,1,2020-01-01,2020-01-02,4280,0", "a,2,2020-01-10,,2500,0")
    assert labels_of(table_cohort(tmp_path, text, "task=readmission")) == {"1": 1}
    assert labels_of(table_cohort(tmp_path, text, "task=next_visit_mortality")) == {}


def test_a_death_with_no_date_takes_its_visits_discharge(tmp_path):
    text = rows(
        "a,1,2020-01-01,2020-01-02,4280,0",
        "a,2,2020-02-01,2020-02-02,4280,1",
        "b,3,2020-01-01,2020-01-02,4280,1,2020-01-02",
    )
    for task in ("mortality", "next_visit_mortality"):
        assert labels_of(table_cohort(tmp_path, text, f"task={task}")) == {"1": 1}
    assert labels_of(table_cohort(tmp_path, text, "task=mortality_paper")) == {"2": 1}


def test_no_window_runs_past_the_end_of_the_data(tmp_path):
    text = rows("a,1,2020-01-01,2020-01-02,4280", "a,2,2020-12-05,2020-12-06,4280", "a,3,2020-12-20,2020-12-31,4280")
    assert labels_of(table_cohort(tmp_path, text, "task=readmission", "data.end=null")) == {"1": 0}


def test_a_stay_that_ends_before_it_begins_is_history_with_no_length(tmp_path):
    text = rows("a,1,2020-01-05,2020-01-02,4280", "a,2,2020-01-01,2020-03-01,4280")
    cohort = table_cohort(tmp_path, text, "data.features=all", "task=readmission")
    assert samples_of(cohort) == {("a", "2"): (0, [["icd9:428"], ["icd9:428", "length_of_stay"]])}


def test_a_mistyped_discharge_does_not_bring_a_later_stay_forward(tmp_path):
    text = rows("a,1,2020-03-01,2020-03-05,4280", "a,2,2020-12-28,2020-01-03,2500")
    assert samples_of(table_cohort(tmp_path, text, "task=readmission"))["a", "1"][1] == [["icd9:428"]]


def test_a_move_to_a_stay_that_has_not_ended_is_a_transfer(tmp_path):
    text = rows("a,1,2020-03-01,2020-03-05 10:00,4280", "a,2,2020-03-05 09:00,,2500")
    assert labels_of(table_cohort(tmp_path, text, "task=readmission")) == {}


def test_a_task_that_the_source_cannot_answer_names_those_that_it_can(tmp_path):
    with pytest.raises(
        MlrlError, match=r"needs dates of death.*can answer: admission, long_stay, next_diagnoses, readmission\."
    ):
        table_cohort(tmp_path, "patient_id,visit_id,admitted,discharged,code\na,1,2020-01-01,2020-01-02,4280\n")
    with pytest.raises(MlrlError, match="365 days for which this data follows deaths"):
        cohort_of("data.patients=50", "task.days=400")


def test_labels_read_the_visits_discharged_by_their_time(tmp_path):
    text = rows("a,1,2020-01-01,2020-01-02,4280", "a,2,2020-02-01,2020-02-10,2500", "b,3,2020-05-01,2020-05-02,4280")
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "subject_id,prediction_time,boolean_value\na,2020-02-10 08:00,true\na,2020-02-10,false\n"
        "b,2020-01-01,true\nz,2020-01-01,true\n"
    )
    cohort = table_cohort(tmp_path, text, "task=labels", f"task.path={labels}")
    assert labels_of(cohort) == {"1": 1, "2": 0}
    assert sum(cohort.metadata.excluded.values()) == 2


stays = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.integers(0, 120),
        st.integers(0, 15),
        st.sampled_from([0, 0, 0, 1]),
        st.sampled_from([1, 1, 0]),
    ),
    min_size=1,
    max_size=10,
)
RICH = [
    "data.features=all",
    "data.columns.procedures=[step]",
    "data.columns.drugs=[drug]",
    "data.columns.labs=[lab]",
    "data.columns.encounter=[ward]",
]


def stays_frame(drawn):
    frame = pd.DataFrame(drawn, columns=["patient_id", "day", "length", "died", "inpatient"])
    admitted = START + pd.to_timedelta(frame["day"], "D")
    return frame.assign(
        visit_id=frame.index,
        admitted=admitted,
        discharged=admitted + pd.to_timedelta(frame["length"], "D"),
        code=400 + frame.index,
        death_date="",
        birth_date="1950-03-01",
        sex="F",
        **{name: [f"{name}{row}" for row in frame.index] for name in ("step", "drug", "lab", "ward", "discharged_to")},
    )


def with_a_dated_death(frame):
    """task=mortality needs one. This patient dies in their only stay, so gives no sample."""
    other = stays_frame([(9, 0, 1, 1, 1)]).assign(visit_id=99, death_date=START + pd.Timedelta(days=1))
    return pd.concat([frame, other])


@given(stays)
def test_labels_equal_the_rules_written_as_loops(tmp_path, drawn):
    frame = stays_frame(drawn).sort_values(["discharged", "admitted", "visit_id"])
    expected = {"readmission": {}, "next_visit_mortality": {}, "mortality": {}}
    for _, history in frame.groupby("patient_id"):
        visits = list(history.itertuples())
        for index, visit in enumerate(visits):
            later = [other for other in visits[index + 1 :] if other.inpatient]
            if (
                visit.inpatient
                and not any(v.died for v in visits[: index + 1])
                and all(v.admitted > visit.discharged for v in later)
            ):
                key = str(visit.visit_id)
                expected["readmission"][key] = int(any((v.admitted - visit.discharged).days <= 30 for v in later))
                expected["mortality"][key] = int(
                    any(v.died and (v.discharged - visit.discharged).days <= 90 for v in visits)
                )
                if later:
                    expected["next_visit_mortality"][key] = later[0].died
    for task, labels in expected.items():
        assert labels_of(table_cohort(tmp_path, with_a_dated_death(frame), f"task={task}")) == labels


@given(stays, st.integers(0, 130), st.sampled_from(["mortality", "readmission", "next_visit_mortality"]))
def test_nothing_after_a_forecast_reaches_its_input(tmp_path, drawn, day, task):
    def inputs(frame):
        """Raw tokens and numbers, since the bins are fitted on other patients too."""
        cohort = table_cohort(tmp_path, with_a_dated_death(frame), f"task={task}", *RICH)
        codes, visits = cohort.tokens.selection, cohort.records.visits
        entries = list(
            zip(codes.steps.visit[codes.step], codes.code.text().to_pylist(), map(str, codes.value), strict=True)
        )
        return {
            visits.id[last].as_py(): sorted(
                (visits.id[v].as_py(), *entry)
                for v, *entry in entries
                if v <= last and visits.patient[v] == visits.patient[last]
            )
            for last in cohort.samples.last
            if visits.discharged[last] <= moment
        }

    frame, moment = stays_frame(drawn), START + pd.Timedelta(days=day)
    changed, later = frame.copy(), frame["discharged"] > moment
    changed.loc[later, ["step", "drug", "lab", "ward", "discharged_to"]] = "changed"
    changed.loc[later, ["code", "died"]] = [999, 1]
    changed.loc[later, "discharged"] += pd.Timedelta(days=9)
    changed["death_date"] = START + pd.Timedelta(days=400)
    assert inputs(changed) == inputs(frame)


@pytest.mark.parametrize("task", ["mortality_paper", "next_visit_mortality"])
def test_two_equal_histories_read_alike_though_one_ends_in_death(tmp_path, task):
    frame = stays_frame([(0, 0, 2, 0, 1), (0, 50, 2, 1, 1), (1, 0, 2, 0, 1), (1, 50, 2, 0, 1)])
    frame = frame.assign(code="4280", discharged_to=["home", "Expired", "home", "home"])
    dead, alive = samples_of(table_cohort(tmp_path, frame, f"task={task}", "data.features=all")).values()
    assert (dead[0], alive[0]) == (1, 0)
    assert dead[1] == alive[1]
    assert ("discharged_to:home" in dead[1][0]) == (task == "next_visit_mortality")


def test_folds_share_no_patient_and_balance_the_outcome():
    cohorts = [cohort_of("data.patients=1000", f"data.fold={fold}", f"seed={fold}") for fold in range(10)]
    assert (sum(cohort.split == TEST for cohort in cohorts) == 1).all()
    assert all(
        ((a.split == VAL) == (b.split == TEST)).all() for a, b in zip(cohorts, cohorts[1:] + cohorts[:1], strict=True)
    )
    assert np.ptp([cohort.patients_by_outcome(TEST)[""][0] for cohort in cohorts]) <= 1
    assert (cohort_of("data.patients=1000", "data.split_seed=1").split != cohorts[0].split).any()


def test_a_split_file_decides_and_leaves_out_the_unnamed(tmp_path):
    table, splits = planted_table(4, prefix=""), tmp_path / "splits.csv"
    splits.write_text("subject_id,split\n0,train\n1,tuning\n2,held_out\n")
    cohort = table_cohort(tmp_path, table, f"data.splits={splits}")
    assert cohort.split.tolist() == [TRAIN, VAL, TEST, LEFT_OUT]
    assert {patient for patient, _ in samples_of(cohort)} == {"0", "1", "2"}
    splits.write_text("patient_id,split\n0,train\n2,train\n2,test\n")
    with pytest.raises(MlrlError, match="'2' is a patient in more than one split"):
        table_cohort(tmp_path, table, f"data.splits={splits}")


def test_a_temporal_split_trains_only_on_the_past(tmp_path):
    cohort, date = table_cohort(tmp_path, planted_table(200), "data.test_after=2021-09-01"), np.datetime64("2021-09-01")
    visits = cohort.records.visits
    assert visits.admitted[cohort.split[visits.patient] == TEST].min() > date
    assert visits.discharged[cohort.training_visits].max() < date
    for split in (TRAIN, VAL):
        assert visits.discharged[cohort.samples.last[cohort.rows(split)]].max() + np.timedelta64(90, "D") < date


def test_the_vocabulary_and_bins_come_from_training_patients(tmp_path):
    table = planted_table(100).assign(weight=lambda frame: frame.index % 50)
    overrides = ["data.features=all", "data.columns.encounter=[weight]"]
    before = table_cohort(tmp_path, table, *overrides)
    others = table["patient_id"].isin(before.splits_table().query("split != 'train'")["patient_id"])
    table.loc[others, ["code", "weight"]] = ["9999", 1000]
    assert table_cohort(tmp_path, table, *overrides).vocabulary == before.vocabulary
    assert len(before.vocabulary.bins["weight"]) >= 9


def test_what_the_limits_cut_is_counted(tmp_path):
    cohort = table_cohort(tmp_path, planted_table(100), "data.max_visits=2", "data.max_vocabulary=5")
    assert len(cohort.vocabulary.tokens) == 6
    assert max(len(visits) for _, visits in samples_of(cohort).values()) == 2
    cut_samples = (planted_table(100).groupby("patient_id")["visit_id"].nunique() - 2).clip(lower=0).sum()
    assert sorted(cohort.metadata.noted.values()) == sorted([21 - 5, cut_samples])


def test_synthetic_data_is_shaped_like_the_papers_cohort():
    cohort = cohort_of("task=mortality_paper")
    paper = {
        "patients": 7537,
        "visits": 19993,
        "visits_per_patient": 2.65,
        "distinct_codes": 849,
        "codes_per_visit": 11.92,
        "most_codes_in_a_visit": 39,
    }
    assert describe(cohort)["table1"] == pytest.approx(paper, rel=0.02)
    assert 35 <= np.bincount(cohort.records.visits.patient).max() <= 45
    assert fingerprints(cohort_of("task=mortality_paper", "seed=5")) == fingerprints(cohort)
