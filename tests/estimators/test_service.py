"""Any history of calls leaves a model that is the fit of a plain list of rows."""

import io
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sklearn.base import clone

import eigenstream as es

pytestmark = pytest.mark.usefixtures("one_blas_thread")

sizes = st.sampled_from([0, 1, 2, 9, 40])


class Service(RuleBasedStateMachine):
    """`calls` has an array for each call, whose columns are a label, a weight, a decay, and X."""

    @initialize(
        kind=st.sampled_from([es.PCA, es.LDA, es.QDA]),
        width=st.sampled_from([3, 130]),
        params=st.sampled_from(
            [{}, {"half_life": 15}, {"window": 1}, {"window": 3}, {"window": 6}]
        ),
    )
    def start(self, kind, width, params):
        self.model, self.width = kind(**params), 3 if kind is es.QDA else width
        self.calls, self.stored = [], self.draw_rows(0)
        self.counted, self.folder = 0, Path(tempfile.mkdtemp(dir="."))

    def draw_rows(self, n):
        self.rng = getattr(self, "rng", None) or np.random.default_rng(0)
        labels = self.rng.integers(self.rng.integers(1, 5), size=n)
        X = self.rng.normal(size=(n, self.width)) + labels[:, None] + 100
        return np.column_stack([labels, np.ones((n, 2)), X])

    def learn(self, model, rows):
        weights = None if (rows[:, 1] == 1).all() else rows[:, 1]
        y = None if isinstance(model, es.PCA) else rows[:, 0].astype(int)
        return model.partial_fit(rows[:, 3:].copy(), y, sample_weight=weights)

    def expect(self, rows):
        rows = rows[rows[:, 1] > 0]
        if half_life := self.model.half_life:
            self.decay(0.5 ** (len(rows) / half_life))
            rows[:, 2] = 0.5 ** (np.arange(len(rows))[::-1] / half_life)
        self.calls = [*self.calls, rows][-(self.model.window or 0) :]

    def decay(self, factor):
        for rows in self.calls:
            rows[:, 2] *= factor

    @rule(n=sizes, weighted=st.booleans(), then_check=st.booleans())
    def batch(self, n, weighted, then_check):
        rows = self.draw_rows(n)
        if weighted:
            rows[:, 1] = self.rng.integers(4, size=n)
        self.learn(self.model, rows)
        self.expect(rows)
        if then_check:
            self.check()

    @precondition(lambda self: self.model.window)
    @rule()
    def wild_batch(self):
        rows = self.draw_rows(9)
        rows[:, 3:] = 1e30 * (rows[:, 3:] - 100)
        self.learn(self.model, rows)
        self.expect(rows)
        self.check()

    @precondition(lambda self: self.calls)
    @rule(fault=st.sampled_from([np.nan, np.inf, 1e300, "width"]))
    def refused_batch(self, fault):
        rows = self.draw_rows(40)
        rows[:, 0] = 9
        if fault == "width":
            rows = rows[:, :-1]
        else:
            rows[-1, -1] = fault
        with pytest.raises(es.InputError):
            self.learn(self.model, rows)

    @rule(factor=st.sampled_from([1, 0.5, 0.01]))
    def forget(self, factor):
        self.model.forget(factor)
        self.decay(factor)

    @precondition(lambda self: not self.model.window)
    @rule(n=sizes)
    def merge(self, n):
        rows = self.draw_rows(n)
        self.model = self.model.merge(self.learn(clone(self.model), rows))
        self.expect(rows)

    @precondition(lambda self: self.calls)
    @rule(pickled=st.booleans())
    def save_and_load(self, pickled):
        if pickled:
            self.model = pickle.loads(pickle.dumps(self.model))
        else:
            self.model.save(file := io.BytesIO())
            self.model = es.load(io.BytesIO(file.getvalue()))

    @rule(n=st.sampled_from([1, 9, 40]), then_update=st.booleans())
    def append_to_the_store(self, n, then_update):
        rows = self.draw_rows(n)
        for name, values in {"X": rows[:, 3:], "y": rows[:, 0].astype(int) + 1}.items():
            path = self.folder / f"{name}.zarr"
            if len(self.stored):
                zarr.open_array(path).append(values)
            else:
                zarr.create_array(path, data=values, chunks=(32, *values.shape[1:]))
        rows[:, 0] += 1
        self.stored = np.vstack([self.stored, rows])
        if then_update:
            self.update_from_the_store()

    @precondition(lambda self: len(self.stored))
    @rule()
    def update_from_the_store(self):
        y = None if isinstance(self.model, es.PCA) else self.folder / "y.zarr"
        if self.counted:
            with pytest.raises(es.InputError, match="only_new"):
                self.model.partial_fit(self.folder / "X.zarr", y)
        # Until it has counted a stored row, a model has no record to tell new ones by.
        self.model.partial_fit(self.folder / "X.zarr", y, only_new=bool(self.counted))
        if self.counted < len(self.stored):
            self.expect(self.stored[self.counted :])
        self.counted = len(self.stored)

    def check(self):
        rows = np.vstack(self.calls)
        (labels, repeats, factors), X = rows[:, :3].T, rows[:, 3:]
        weights, moments = repeats * factors, self.model.moments_
        assert self.model.n_samples_seen_ == pytest.approx(weights.sum(), rel=1e-12)
        if len(rows) < 3:
            return
        covariance = np.cov(X.T, fweights=repeats.astype(int), aweights=factors)
        close = {"rtol": 1e-9, "atol": 1e-9 * covariance.max()}
        np.testing.assert_allclose(moments.covariance, covariance, **close)
        if isinstance(self.model, es.PCA):
            expected = np.linalg.eigvalsh(covariance)[::-1][: self.model.n_components_]
            np.testing.assert_allclose(self.model.explained_variance_, expected, **close)
            return
        assert self.model.classes_.tolist() == np.unique(labels).tolist()
        for label, mean in zip(moments.classes, moments.class_means, strict=True):
            own, shares = X[labels == label], weights[labels == label]
            expected = np.average(own, axis=0, weights=shares)
            np.testing.assert_allclose(mean, expected, rtol=0, atol=1e-12 * np.abs(own).max())
            if isinstance(self.model, es.QDA):
                scatter = (own - expected).T * shares @ (own - expected)
                np.testing.assert_allclose(moments.class_scatter(label), scatter, **close)

    def teardown(self):
        if getattr(self, "calls", None):
            self.check()


@pytest.mark.slow
def test_any_history_gives_the_model_of_its_rows():
    run_state_machine_as_test(Service, settings=settings(stateful_step_count=14))
