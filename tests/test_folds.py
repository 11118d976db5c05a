import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tabkiln.training.examples import prepare
from tabkiln.training.folds import deal, split

from .tables import curve, problem_for


def folds_of(frame, **spec):
    problem, table = problem_for(frame, **spec)
    return split(
        problem.spec.cv, problem.spec.seed, prepare(problem, table), table, problem.columns
    )


@given(st.lists(st.integers(0, 4), min_size=6, max_size=80), st.integers(2, 6))
def test_folds_are_stratified_and_even(classes, count):
    classes = np.array(classes)
    homes = deal(np.arange(len(classes)), classes, count, np.random.default_rng(0))
    for rows in [homes, *(homes[classes == label] for label in set(classes))]:
        assert np.ptp(np.bincount(rows, minlength=count)) <= 1


@given(st.lists(st.integers(1, 30), min_size=5, max_size=20))
def test_a_group_stays_in_one_fold_and_no_fold_is_empty(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    homes = deal(groups, groups % 2, 5, np.random.default_rng(0))
    assert len(set(zip(groups, homes, strict=True))) == len(sizes)
    assert set(homes) == set(range(5))


@given(st.lists(st.integers(1, 40), min_size=4, max_size=12))
def test_time_folds_train_on_all_earlier_rows_and_no_others(rows_a_day):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(len(rows_a_day)), rows_a_day))
    frame = curve(len(days)).with_columns(day=np.datetime64("2024-12-28") + days)
    folds = folds_of(frame, cv={"time_column": "day", "folds": 3})
    assert len(folds) == 3
    for fold in folds:
        assert len(fold.train)
        assert list(fold.train) == list(np.flatnonzero(days < days[fold.validation].min()))
    assert days[folds[-1].validation].max() == days.max()


def test_every_row_is_validated_once_and_never_by_a_network_that_saw_it():
    folds = folds_of(curve(203))
    assert sorted(np.concatenate([fold.validation for fold in folds])) == list(range(203))
    assert all(sorted([*fold.train, *fold.validation]) == list(range(203)) for fold in folds)


def test_exact_duplicates_share_a_fold():
    for fold in folds_of(pl.concat([curve(100)] * 3)):
        assert not set(fold.train % 100) & set(fold.validation % 100)


def test_rows_that_repeat_by_chance_are_not_grouped():
    a, b = np.random.default_rng(0).integers(8, size=(2, 2000))
    for fold in folds_of(pl.DataFrame({"a": a, "b": b, "y": (a + b) % 2})):
        assert len(set(zip(a[fold.train], b[fold.train], strict=True))) == 64


def test_a_very_small_table_gets_more_folds():
    assert [len(folds_of(curve(rows))) for rows in (6, 60, 600)] == [6, 10, 5]
