import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tabkiln.training.metrics import Metric

seeds = st.integers(0, 10_000)


@given(seeds)
def test_regression_metrics_match_scikit_learn(seed):
    truth, answers, weights = np.random.default_rng(seed).lognormal(size=(3, 30))
    expected = {
        "rmse": metrics.root_mean_squared_error(truth, answers, sample_weight=weights),
        "mae": metrics.mean_absolute_error(truth, answers, sample_weight=weights),
        "r2": metrics.r2_score(truth, answers, sample_weight=weights),
        "log_rmse": metrics.root_mean_squared_error(
            np.log(truth), np.log(answers), sample_weight=weights
        ),
    }
    assert {name: Metric(name)(truth, answers, weights) for name in expected} == pytest.approx(
        expected
    )


@given(seeds, st.integers(2, 4))
def test_classification_metrics_match_scikit_learn(seed, classes):
    random = np.random.default_rng(seed)
    truth, weights = np.arange(40) % classes, random.lognormal(size=40)
    answers = random.dirichlet(np.ones(classes), 10)[random.integers(10, size=40)]  # with ties
    given, weighted = answers.argmax(axis=1), {"sample_weight": weights}
    areas = [metrics.roc_auc_score(truth == k, answers[:, k], **weighted) for k in range(classes)]
    expected = {
        "log_loss": metrics.log_loss(truth, answers, **weighted),
        "accuracy": metrics.accuracy_score(truth, given, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, given, **weighted),
        "auc": np.mean(areas),
        "f1": metrics.f1_score(
            truth, given, average="binary" if classes == 2 else "macro", **weighted
        ),
    }
    positive = 1 if classes == 2 else None
    scores = {name: Metric(name, positive)(truth * 1.0, answers, weights) for name in expected}
    assert scores == pytest.approx(expected)


def test_a_score_that_the_rows_leave_undefined_is_nan():
    assert np.isnan(Metric("auc")(np.zeros(3), np.full((3, 2), 0.5), np.ones(3)))
    assert np.isnan(Metric("r2")(np.ones(3), np.zeros(3), np.ones(3)))
