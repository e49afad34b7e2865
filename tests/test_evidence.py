"""Each stay and each comparison of times rests on its own evidence, and an unseen outcome is never a "no"."""

import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of, counts_of, labels_of, samples_of, table_cohort, unended, write_meds

from mlrl.cohort.describe import describe
from mlrl.cohort.follow_up import last_usual_day
from mlrl.errors import MlrlError

HOSPITAL = (7939, 968)
HEAD = "patient_id,visit_id,admitted,discharged,code,died,discharged_to,death_date\n"


def case(cases, name, *overrides):
    source = "table" if name.endswith(".csv") else "omop"
    return cohort_of(f"data={source}", f"data.path={cases / name}", *overrides)


def test_a_fatal_stay_is_found_whatever_the_other_rows_mark(tmp_path, hospital):
    assert counts_of(unended(tmp_path, hospital)) == HOSPITAL
    assert len(unended(tmp_path, hospital, "task=readmission").samples) == 8229
    assert counts_of(unended(tmp_path, hospital.drop(columns="discharged_to").assign(died=None))) == HOSPITAL
    statuses = hospital.drop(columns="died").assign(discharged_to=np.where(hospital["died"] == "1", "20", "01"))
    statuses.loc[(hospital["died"] == "1").idxmax(), "discharged_to"] = "Expired"
    assert counts_of(unended(tmp_path, statuses)) == HOSPITAL


@pytest.mark.parametrize(
    ("discharged", "flag", "destination", "death", "fatal"),
    [
        ("2020-01-05", "", "", "2020-01-05", True),
        ("2020-01-05", "", "07", "2020-01-05", True),
        ("2020-01-05", "0", "", "2020-01-05", False),
        ("2020-01-05", "", "Nursing home", "2020-01-05", False),
        ("2020-01-05", "", "Funeral home", "2020-01-06", True),
        ("2020-01-05", "", "not deceased", "2020-01-06", False),
        ("2020-01-05", "0", "Expired", "2020-01-06", True),
        ("2020-01-05", "0", "home", "2020-01-04", True),
        ("2020-01-05 10:00", "0", "home", "2020-01-05 10:00", True),
        ("2020-01-05 10:00", "0", "", "2020-01-05 10:01", False),
        ("2020-01-05 10:00", "0", "", "2020-01-05 00:00", False),
        ("2020-01-05", "", "", "2020-01-06", False),
    ],
)
def test_what_makes_a_stay_fatal(tmp_path, discharged, flag, destination, death, fatal):
    cohort = table_cohort(tmp_path, f"{HEAD}a,1,2020-01-01,{discharged},4280,{flag},{destination},{death}\n")
    assert labels_of(cohort) == ({} if fatal else {"1": 1})


def test_numbered_destinations_that_could_hide_deaths_are_asked_about(tmp_path):
    text = HEAD + "".join(f"{n},{n},2020-01-01,2020-01-05,4280,,{status},\n" for n, status in enumerate(["01", 20, 30]))
    with pytest.raises(MlrlError, match=r"'20' means died.*if these are UB-04.*data\.ub04"):
        table_cohort(tmp_path, text, "task=readmission")
    assert set(labels_of(table_cohort(tmp_path, text, "task=readmission", "data.ub04=true"))) == {"0"}
    assert len(table_cohort(tmp_path, text, "task=readmission", "data.ub04=false").samples) == 3


def test_omop_and_meds_with_mixed_markers(cases, tmp_path):
    cohort = case(cases, "omop_mixed_markers", "task=next_visit_mortality", "data.features=all")
    assert labels_of(cohort) == {"11": 1, "21": 1, "31": 1}
    assert "discharged_to:32218" not in cohort.records.events.code.text().to_pylist()
    events = []
    for subject, ending in enumerate(["DIED", "UNK"]):
        for visit, (start, end, how) in enumerate([("01-02", "01-06", "HOME"), ("03-01", "03-05", ending)]):
            events += [
                (subject, f"2020-{start}", "HOSPITAL_ADMISSION", 10 * subject + visit),
                (subject, f"2020-{end}", "ICD9CM/428.0", 10 * subject + visit),
                (subject, f"2020-{end}", f"HOSPITAL_DISCHARGE//{how}", 10 * subject + visit),
            ]
        events.append((subject, "2020-03-05", "MEDS_DEATH//CARDIAC"))
    meds = write_meds(tmp_path, events)
    assert labels_of(cohort_of(*meds, "task=next_visit_mortality")) == {"0": 1, "10": 1}
    assert labels_of(cohort_of(*meds, "data.end=2021-01-01")) == {"0": 1, "10": 1}


def test_a_death_at_the_time_of_discharge_gives_no_sample(cases):
    assert set(labels_of(case(cases, "death_at_discharge.csv", "data.end=2021-01-01"))) == {"12", "21", "22"}


def test_another_rows_clock_time_does_not_let_a_label_read_its_day(cases):
    cohort = case(cases, "one_clock_time.csv", "task=labels", f"task.path={cases}/one_clock_time_labels.csv")
    assert samples_of(cohort) == {("1", "10"): (1, [["icd9:250"]])}


def test_a_date_beside_a_clock_time_counts_in_calendar_days(cases, tmp_path):
    labels = labels_of(case(cases, "omop_mixed_clock_times", "task=readmission", "data.end=2021-01-01"))
    assert labels == {"12": 0, "22": 0, "31": 1, "32": 0, "41": 1, "42": 0}
    text = f"{HEAD}a,1,2020-01-01 18:00,2020-01-03,4280,,,\na,2,2020-01-10 23:00,2020-01-11 05:00,4280,,,\n"
    codes = table_cohort(tmp_path, text, "task=readmission", "data.features=[encounter]").tokens.selection
    assert codes.value.tolist() == [2, 0.25, 7]


@pytest.mark.parametrize("year", ["2091", "2021"])
@pytest.mark.parametrize("column", ["death_date", "discharged"])
def test_a_stray_date_does_not_move_the_end(tmp_path, hospital, column, year):
    owner = "patient_id" if column == "death_date" else "visit_id"
    row = hospital[hospital["death_date"].notna() & (hospital["died"] == "0")].iloc[-1]
    hospital.loc[hospital[owner] == row[owner], column] = year + row[column][4:]
    cohort = unended(tmp_path, hospital, "task.days=365")
    assert abs(len(cohort.samples) - 6570) <= hospital.query(f"patient_id == '{row.patient_id}'")["visit_id"].nunique()
    assert describe(cohort)["end"] == "2019-12-30"


def test_the_end_is_printed_even_if_it_leaves_nothing_out(planted_file, mlrl):
    assert "The data ends on 2100-01-01" in mlrl(
        "cohort", "data=table", f"data.path={planted_file}", "data.end=2100-01-01"
    )
    assert "The data has no end, as its dates are shifted" in mlrl("cohort", "data.patients=50")


def test_dates_rounded_to_the_month_are_no_strays():
    days = np.repeat(np.arange("2005-01", "2020-01", dtype="M8[M]").astype("M8[s]"), 10)
    assert last_usual_day(days) == np.datetime64("2019-12-01")


@pytest.mark.parametrize("flags_too", [True, False])
def test_years_whose_deaths_are_not_recorded_give_no_mortality_sample(tmp_path, hospital, flags_too):
    late = hospital["death_date"] >= "2018"
    hospital.loc[late, "death_date"] = None
    if flags_too:
        hospital.loc[late, ["died", "discharged_to"]] = ["0", "home"]
    for task in ["mortality", "next_visit_mortality"][: 1 + flags_too]:
        cohort = unended(tmp_path, hospital, f"task={task}")
        assert date(2017, 12, 1) < cohort.metadata.end <= date(2017, 12, 31)
        assert cohort.samples.closes.max() < np.datetime64("2018")
    assert "when deaths stop" in table_cohort(tmp_path, hospital, "data.end=2019-12-30").metadata.notes[0]


@pytest.mark.parametrize("years", [("2015", "2016"), ("2017",)])
def test_an_earlier_time_without_deaths_is_refused(tmp_path, hospital, years):
    hospital.loc[hospital["death_date"].str.startswith(years, na=False), "death_date"] = None
    with pytest.raises(MlrlError, match=r"No death is recorded from 201.*data\.end"):
        unended(tmp_path, hospital)


def test_discharges_after_the_last_admission_are_no_follow_up_for_readmission(tmp_path, hospital):
    cohort = unended(tmp_path, hospital[hospital["admitted"] <= "2018-12-31"], "task=readmission")
    assert cohort.metadata.end == date(2018, 12, 31)


def test_mortality_needs_deaths_outside_hospital(tmp_path, hospital):
    with pytest.raises(MlrlError, match="needs dates of death"):
        unended(tmp_path, hospital.assign(death_date=None))
    in_hospital = hospital.groupby("patient_id")["died"].transform("max") == "1"
    with pytest.raises(MlrlError, match="555 of the 556 deaths in this data are in hospital"):
        in_hospital |= (
            hospital["patient_id"] == hospital["patient_id"][~in_hospital & hospital["death_date"].notna()].iloc[0]
        )
        unended(tmp_path, hospital.assign(death_date=hospital["death_date"].where(in_hospital)))


def test_data_with_no_deaths_says_so_and_lists_its_unused_columns(tmp_path, hospital, mlrl):
    table = hospital.rename(columns={"died": "hospital_expire_flag"}).drop(columns=["discharged_to", "death_date"])
    table.to_csv(tmp_path / "v.csv", index=False)
    data = "data=table", f"data.path={tmp_path}/v.csv"
    assert "Found no deaths in this data" in (printed := mlrl("cohort", *data, "task=readmission"))
    assert "unused columns (hospital_expire_flag)" in printed
    assert "not used: hospital_expire_flag" in mlrl("cohort", *data, "task=next_visit_mortality", fails=True)


def test_a_patient_who_is_still_in_hospital_has_not_survived(cases, tmp_path):
    assert labels_of(case(cases, "omop_still_patient", "task=next_visit_mortality")) == {"31": 1}
    text = f"{HEAD}a,1,2020-01-01,2020-01-02,4280,0,home,\na,2,2020-02-01,2020-02-09,4280,0,Still a patient,\n"
    assert labels_of(table_cohort(tmp_path, text, "task=next_visit_mortality")) == {}
    events = [
        (1, "2020-01-01", "HOSPITAL_ADMISSION", 1),
        (1, "2020-01-02", "HOSPITAL_DISCHARGE//HOME", 1),
        (1, "2020-02-01", "HOSPITAL_ADMISSION", 2),
        (1, "2020-02-03", "ICD9CM/428.0", 2),
    ]
    assert labels_of(cohort_of(*write_meds(tmp_path, events), "task=next_visit_mortality")) == {}


def test_a_stay_that_ends_before_it_begins_is_history_only(cases):
    assert "10" not in labels_of(case(cases, "ends_before_it_begins.csv", "data.end=2022-01-01"))
    whole = samples_of(case(cases, "ends_before_it_begins.csv", "task=mortality_paper"))
    assert whole == {("1", "11"): (1, [["icd9:428"], ["icd9:428"]])}


def test_a_death_with_no_date_is_neither_outcome(tmp_path):
    stay = [("2020-01-01", "HOSPITAL_ADMISSION"), ("2020-01-02", "ICD9CM/428.0"), ("2020-01-02", "HOSPITAL_DISCHARGE")]
    events = [(subject, *event, subject) for subject in (1, 2) for event in stay]
    meds = write_meds(tmp_path, [*events, (1, "2020-02-01", "MEDS_DEATH"), (2, None, "MEDS_DEATH")])
    assert labels_of(cohort_of(*meds, "data.end=2021-01-01")) == {"1": 1}


@pytest.mark.parametrize("name", ["death_000000000000.csv", "DEATH.part1.csv", "death/part-0.csv"])
def test_omop_deaths_in_a_numbered_part_are_read(cases, tmp_path, name):
    shutil.copytree(cases / "omop_mixed_markers", tmp_path / "cdm", ignore=shutil.ignore_patterns("death.csv"))
    (tmp_path / "cdm" / name).parent.mkdir(exist_ok=True)
    shutil.copyfile(cases / "omop_mixed_markers/death.csv", tmp_path / "cdm" / name)
    assert labels_of(case(tmp_path, "cdm", "data.end=2021-01-01")) == {"11": 1, "21": 1, "31": 1}
    shutil.copyfile(cases / "omop_mixed_markers/death.csv", tmp_path / "cdm/death.csv")
    with pytest.raises(MlrlError, match="look like the death table"):
        case(tmp_path, "cdm")


@pytest.mark.parametrize(
    ("setting", "message"), [("task.days=730", "past the 365"), ("data.test_after=2150-01-01", "shifted")]
)
def test_shifted_and_briefly_followed_data_is_so_in_every_format(real_data, planted_file, setting, message):
    for data in (
        ["data=meds", f"data.path={real_data}/mimic4_demo_meds"],
        ["data=omop", f"data.path={real_data}/mimic4_demo_omop"],
        ["data=table", f"data.path={planted_file}", "data.shifted_dates=true", "data.follow_up_days=365"],
    ):
        with pytest.raises(MlrlError, match=message):
            cohort_of(*data, setting)


def test_a_placeholder_is_no_date(cases):
    assert labels_of(case(cases, "placeholder_deaths.csv")) == {"11": 0, "21": 0, "31": 1, "41": 0}
    cohort = case(cases, "placeholder_stays.csv", "task=readmission")
    assert labels_of(cohort) == {"11": 0, "30": 0}
    assert cohort.metadata.excluded["cells with a placeholder for a date, such as 1900-01-01"] == 3


@pytest.mark.parametrize(
    "placeholder",
    ["1899-12-30", "01/01/1753", "0001-01-01", "0000-00-00", "00.01.1900", "1970-01-01", "12/31/9999", "2099-12-31"],
)
def test_other_placeholders_for_the_living(tmp_path, hospital, placeholder):
    assert counts_of(unended(tmp_path, hospital.fillna({"death_date": placeholder}))) == HOSPITAL


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(died=t["death_date"].notna()), "not 'ever died'"),
        (
            lambda t: t.assign(died=t["death_date"].notna()).drop(columns=["death_date", "discharged_to"]),
            "not 'ever died'",
        ),
        (lambda t: t.fillna({"death_date": "2000-01-01"}), "deaths come before a stay"),
        (lambda t: t.assign(died=0, discharged_to=None), "filled with zeros"),
        (
            lambda t: t.assign(admitted=t["admitted"].mask(t["visit_id"].str.endswith("1"), "1970-01-01")),
            "no usable admission",
        ),
        (
            lambda t: t.assign(died=None, discharged_to=None, death_date=t["death_date"].str[:8] + "15"),
            "only to the month",
        ),
        (lambda t: t.fillna({"death_date": "2222-02-22"}), "one in the future"),
        (lambda t: t.rename(columns={"admitted": "discharged", "discharged": "admitted"}), "end before they begin"),
        (lambda t: t.assign(birth_date="20" + t["birth_date"].str[2:4] + "-01-01"), "wrong century"),
    ],
)
def test_many_contradictions_are_refused_with_their_likely_cause(tmp_path, hospital, change, message):
    with pytest.raises(MlrlError, match=message):
        unended(tmp_path, change(hospital), "task=readmission")


def test_a_few_contradictions_are_left_out_and_counted(tmp_path, hospital):
    living = hospital.loc[hospital["death_date"].isna() & (hospital["admitted"] < "2016"), "patient_id"].unique()[:3]
    hospital.loc[hospital["patient_id"].isin(living), "death_date"] = "2001-01-01"
    cohort = unended(tmp_path, hospital)
    stays = hospital.loc[hospital["patient_id"].isin(living), "visit_id"].nunique()
    assert cohort.metadata.excluded["visits that end after the recorded death"] == stays
    assert counts_of(cohort)[1] == HOSPITAL[1]
    assert not pd.Series([patient for patient, _ in samples_of(cohort)]).isin(living).any()


def stays_and_deaths(discharged, days_to_death):
    """A patient for each discharge, given in days from 2010."""
    day = pd.Timestamp("2010-01-05") + pd.to_timedelta(discharged, "D")
    return pd.DataFrame(
        {
            "patient_id": range(len(day)),
            "visit_id": range(len(day)),
            "admitted": day - pd.Timedelta(days=3),
            "discharged": day,
            "code": "428.0",
            "death_date": day + pd.to_timedelta(np.ceil(days_to_death), "D"),
        }
    )


@pytest.mark.parametrize("shape", ["one wave", "four winters", "falling mortality", "a few late deaths"])
def test_deaths_that_are_uneven_but_all_recorded_leave_the_end_alone(tmp_path, shape):
    rng = np.random.default_rng(0)
    day, risk, lag = {
        "one wave": (rng.integers(0, 90, 4000), 0.1, 12),
        "four winters": (rng.integers(0, 90, 4000) + 365 * rng.integers(0, 4, 4000), 0.1, 12),
        "falling mortality": (np.arange(4000) // 5, np.repeat([0.25, 0.02], 2000), 12),
        "a few late deaths": (rng.integers(0, 180, 4000), 0.006, 1500),
    }[shape]
    table = stays_and_deaths(day, np.where(rng.random(4000) < risk, rng.uniform(1, 2 * lag, 4000), np.nan))
    assert unended(tmp_path, table).metadata.end == table[["discharged", "death_date"]].max().max().date()


def test_a_lagging_registry_is_noticed_when_deaths_come_years_after_a_stay(tmp_path):
    rng = np.random.default_rng(0)
    table = stays_and_deaths(rng.integers(0, 3650, 3000), rng.exponential(9000, 3000).clip(1, 40_000))
    table["death_date"] = table["death_date"].where(table["death_date"] < "2018")
    assert unended(tmp_path, table).metadata.end == table["death_date"].max().date()


def test_clinic_visits_episodes_and_flagged_monthly_deaths_are_no_contradictions(tmp_path, hospital):
    earlier = hospital.assign(visit_id=hospital["visit_id"] + "c", inpatient=0, died=None, discharged_to=None)
    earlier["admitted"] = earlier["discharged"] = (
        pd.to_datetime(hospital["admitted"]) - pd.Timedelta(days=1900)
    ).astype(str)
    assert counts_of(unended(tmp_path, pd.concat([hospital, earlier]))) == HOSPITAL
    fatal = hospital[hospital["died"] == "1"]
    first_episode = fatal.assign(visit_id=fatal["visit_id"] + "e", discharged=fatal["admitted"])
    assert counts_of(unended(tmp_path, pd.concat([hospital, first_episode]))) == HOSPITAL
    monthly = hospital.assign(death_date=hospital["death_date"].str[:8] + "15")
    assert len(unended(tmp_path, monthly, "task=readmission").samples) > 8000


def test_an_omop_deaths_date_outweighs_a_placeholder_beside_it(cases, tmp_path):
    shutil.copytree(cases / "omop_mixed_markers", tmp_path / "cdm", ignore=shutil.ignore_patterns("death.csv"))
    rows = ["1,2020-03-05,1970-01-01 00:00", "2,2020-03-05,", "2,1970-01-01,", "3,1970-01-01,"]
    (tmp_path / "cdm/death.csv").write_text("\n".join(["person_id,death_date,death_datetime", *rows]))
    assert labels_of(case(tmp_path, "cdm", "data.end=2021-01-01")) == {"11": 1, "21": 1}
