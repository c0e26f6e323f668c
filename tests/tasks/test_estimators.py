import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import llmconf
from llmconf import (
    ConformalClassifier,
    ConformalRegressor,
    InputError,
    LlmconfWarning,
    Regression,
    Router,
    UnreachableLevelError,
)
from tests.support import houses, run, strict_json


def frame(seed, n):
    rng = np.random.default_rng(seed)
    x, y = houses(rng, n)
    features = pd.DataFrame({"size": x[:, 0], "town": rng.choice(["north", "south"], n)}, index=rng.permutation(n) + 7)
    return features, pd.Series(y, index=features.index)


def pipeline(last):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), last)


(X, Y), (NEW_X, NEW_Y) = frame(0, 2000), frame(1, 3000)
LINE = pipeline(LinearRegression())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (ConformalRegressor(LINE), {"groups": "town"}),
        (ConformalRegressor(LINE), {"units": np.arange(2000) // 2, "decay": 0.999}),
        (ConformalRegressor(LINE, scale=LINE), {"method": "distribution"}),
        (ConformalRegressor(LINE), {"method": "cv+"}),
        (
            ConformalRegressor({"line": LINE, "tree": pipeline(DecisionTreeRegressor())}),
            {"method": "best", "near": X["size"]},
        ),
    ],
)
def test_a_pipeline_on_a_dataframe(model, options, tmp_path):
    calibrated = model.fit(X, Y, **options)
    intervals = calibrated.predict(NEW_X)
    assert intervals.covers(NEW_Y).mean() == pytest.approx(0.9, abs=0.04) and not hasattr(LINE[-1], "coef_")
    calibrated.save(tmp_path / "rule.json")
    again = llmconf.load(
        tmp_path / "rule.json", calibrated.estimator, scale=calibrated.scale, group_column=calibrated.group_column
    )
    assert np.array_equal(again.predict(NEW_X), intervals)


def test_a_distribution_takes_its_level_at_prediction_and_ignores_none():
    system = ConformalRegressor(LINE).fit(X, Y, method="distribution")
    assert system.predict(NEW_X, alpha=0.5).covers(NEW_Y).mean() == pytest.approx(0.5, abs=0.06)
    assert np.mean(system.cdf(NEW_X, NEW_Y) <= 0.3) == pytest.approx(0.3, abs=0.06)
    assert np.mean(system.quantiles(NEW_X, [0.7])[:, 0] >= NEW_Y) == pytest.approx(0.7, abs=0.06)
    for call in (lambda: ConformalRegressor(LINE).fit(X, Y, 0.01, method="distribution"), lambda: system.at(0.01)):
        with pytest.raises(InputError, match="Pass alpha to predict"):
            call()


def test_jackknife_local_choice_and_several_outputs():
    x, new_x = X[["size"]], NEW_X[["size"]]
    jackknife = ConformalRegressor(LinearRegression()).fit(x[:60], Y[:60], method="jackknife+")
    assert "at least 80%" in jackknife.guarantee and jackknife.predict(new_x).covers(NEW_Y).mean() > 0.8
    local = ConformalRegressor({"line": LinearRegression(), "tree": DecisionTreeRegressor()}).fit(x, Y).predict(new_x)
    assert np.mean(local.chosen == "line") > 0.7
    both = ConformalRegressor(LinearRegression()).fit(x, np.column_stack([Y, -3 * Y])).predict(new_x)
    assert both.covers(np.column_stack([NEW_Y, -3 * NEW_Y])).all(axis=1).mean() == pytest.approx(0.9, abs=0.04)
    with pytest.raises(InputError, match="call fit"):
        ConformalRegressor(LinearRegression()).calibrate(x, Y)


@pytest.mark.parametrize("options", [{"per_class": True}, {"method": "cross", "folds": 3}])
def test_named_classes(options):
    labels, new_labels = (np.where(y > 400, "dear", np.where(y > 250, "middling", "cheap")) for y in (Y, NEW_Y))
    calibrated = ConformalClassifier(pipeline(LogisticRegression(max_iter=500))).fit(X, labels, **options)
    hits = [label in kept for label, kept in zip(new_labels, calibrated.predict_sets(NEW_X), strict=True)]
    assert np.mean(hits) == pytest.approx(0.9, abs=0.035)
    assert np.array_equal(calibrated.p_values(NEW_X) > 0.1, calibrated.predict(NEW_X))


class Counting:
    """A classifier that knows the classes it was trained on, and takes the one feature as a noisy sign of the class."""

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        weights = 1 / (1 + (x - self.classes_) ** 2)
        return weights / weights.sum(axis=1, keepdims=True)


def long_tailed(rng, n):
    y = rng.zipf(1.8, n)
    return y[:, None] + rng.normal(0, 0.6, (n, 1)), y


@pytest.mark.parametrize("options", [{}, {"method": "cross", "folds": 4}, {"score": "aps"}, {"decay": 0.999}])
def test_the_sentence_holds_among_the_calibrations_that_are_returned(options):
    rng, overall, among_known = np.random.default_rng(0), [], []
    for seed in range(150):
        try:
            model = ConformalClassifier(Counting()).fit(*long_tailed(rng, 80), 0.15, seed=seed, **options)
        except UnreachableLevelError as error:
            assert "class that the model lacks" in str(error) and "Train on more rows" in str(error)
            continue
        assert f"only rows whose class is one of the {len(model.classes)} that" in model.guarantee.partition(". ")[0]
        x, y = long_tailed(rng, 300)
        hits = (model.predict(x) & (y[:, None] == model.classes_)).any(axis=1)
        overall.append(hits.mean())
        among_known.append(hits[np.isin(y, model.classes_)].mean())
    assert 20 < len(overall) < 145 and np.mean(among_known) >= 0.85
    assert np.mean(overall) < np.mean(among_known) - 0.04


def test_a_class_that_the_estimator_lacks_is_a_miss_unless_it_is_named(tmp_path):
    x, labels = X[["size"]], np.where(Y > 300, "b", np.where(np.arange(2000) % 3, "a", "new"))
    model = ConformalClassifier(LogisticRegression().fit(x[labels != "new"], labels[labels != "new"]))
    with pytest.raises(UnreachableLevelError, match="280 of 2000") as refusal:
        model.calibrate(x, labels)
    calibrated = model.calibrate(x, labels, refusal.value.best_alpha)
    assert calibrated.classes == ["a", "b"] and "280 of the labelled rows had a class that" in calibrated.guarantee
    calibrated.save(tmp_path / "sets.json")
    with pytest.raises(UnreachableLevelError, match="class that the model lacks"):
        llmconf.load(tmp_path / "sets.json").at(0.1)
    assert model.calibrate(x, labels, classes=["a", "b", "new"]).predict(x).all()
    with pytest.warns(LlmconfWarning, match="280 labelled rows have a class"):
        sets = model.calibrate(x, labels, per_class=True, groups=X["town"]).predict(x, X["town"])
    assert sets[labels == "a", 0].mean() == pytest.approx(0.9, abs=0.01)


def test_a_class_that_is_in_no_other_fold_cannot_be_covered(tmp_path):
    y = np.array([0, 1] * 18 + [2, 3, 4, 5])
    model = ConformalClassifier(Counting(), method="cross")
    with pytest.raises(UnreachableLevelError, match="4 of 40"):
        model.fit(y[:, None], y)
    model.fit(y[:, None], y, 0.2).save(tmp_path / "cross.json")
    assert np.isinf(llmconf.load(tmp_path / "cross.json").scores).tolist() == (y > 1).tolist()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["0", "1", "2"], r"y\[0\] is '0' \(str\), and the model's class is 0 \(int\)"),
        ([0, None, 2], r"y\[1\] is missing"),
        ([0, np.nan, 2], r"y\[1\] is missing"),
    ],
)
def test_labels_of_another_type_or_missing_are_named(labels, cause):
    x = np.arange(30.0)[:, None] % 3
    with pytest.raises(InputError, match=cause):
        ConformalClassifier(Counting().fit(x, [0, 1, 2])).calibrate(x, labels * 10)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, ""])
@pytest.mark.parametrize("form", [list, pd.Series, pd.DataFrame])
def test_a_missing_text_label_is_named_before_any_training(gap, form):
    with pytest.raises(InputError, match=r"y\[2\] is missing"):
        ConformalClassifier(LogisticRegression()).fit(np.zeros((30, 1)), form(["a", "b", gap] * 10))


@pytest.mark.parametrize(
    "model",
    [
        ConformalRegressor(LinearRegression(), scale=LinearRegression(), alpha=0.3),
        ConformalRegressor(LinearRegression(), alpha=0.3, method="cv+"),
        ConformalRegressor({"line": LinearRegression(), "flat": DecisionTreeRegressor(max_depth=1)}, alpha=0.3),
        ConformalClassifier(LogisticRegression(), alpha=0.3),
    ],
    ids=["scaled", "cv+", "local", "classifier"],
)
def test_fit_then_predict_with_clone_a_pipeline_and_pickle(model):
    x, y = X[["size"]], Y > 300 if isinstance(model, ConformalClassifier) else Y
    with pytest.raises(InputError, match="not fitted"):
        model.predict(x)
    own = clone(model)
    assert own.fit(x, y) is own and "70%" in own.guarantee and "80%" in own.at(0.2).guarantee
    assert np.array_equal(pickle.loads(pickle.dumps(own)).predict(x), own.predict(x))
    assert repr(clone(own)) == repr(model) and not hasattr(clone(own), "calibrated_")
    piped = make_pipeline(StandardScaler(), clone(own))
    piped.set_params(**{f"{piped.steps[-1][0]}__alpha": 0.5}).fit(x, y)
    assert "50%" in piped[-1].guarantee
    assert np.array_equal(piped.predict(x), piped[-1].predict(piped[0].transform(x)))


def test_a_nested_parameter_reaches_the_next_fit():
    x = X[["size"]]
    model = ConformalRegressor(LinearRegression()).fit(x, Y)
    assert model.estimator.intercept_ != 0
    assert model.set_params(estimator__fit_intercept=False).fit(x, Y).estimator.intercept_ == 0


def test_an_argument_that_would_be_ignored_is_refused():
    x, y, groups = X[["size"]][:200], Y[:200], X["town"][:200]
    line, sets = ConformalRegressor(LinearRegression()), ConformalClassifier(LogisticRegression())
    several = ConformalRegressor({"line": LinearRegression()})
    for name, call in [
        ("groups", lambda: line.fit(x, y, method="cv+").predict(x, groups)),
        ("groups", lambda: line.fit(x, y, method="cv+", groups=groups)),
        ("groups", lambda: line.fit(x, np.column_stack([y, y])).predict(x, groups)),
        ("groups", lambda: several.fit(x, y).predict(x, groups)),
        ("groups", lambda: sets.fit(x, y > 300, method="cross").predict_sets(x, groups)),
        ("alpha", lambda: line.fit(x, y).predict(x, alpha=0.5)),
        ("delta", lambda: line.fit(x, y, method="cv+").at(0.2, 0.1)),
        ("delta", lambda: line.fit(x, y, method="distribution", delta=0.1)),
        ("folds", lambda: line.fit(x, y, folds=5)),
        ("folds", lambda: line.fit(x, y, method="jackknife+", folds=5)),
        ("folds", lambda: sets.fit(x, y > 300, folds=5)),
        ("calibration_share", lambda: line.fit(x, y, method="cv+", calibration_share=0.5)),
        ("kind", lambda: line.fit(x, y, kind="each")),
        ("near", lambda: line.fit(x, y, near=x)),
        ("localiser", lambda: several.fit(x, y, method="best", localiser="knn")),
    ]:
        with pytest.raises(InputError, match=f"takes no {name}"):
            call()


def test_a_frame_of_one_column_is_that_column():
    x, column = X[["size"]], Y.to_frame()
    intervals = ConformalRegressor(LinearRegression()).fit(x, column, groups=X[["town"]]).predict(x, X[["town"]])
    assert np.array_equal(intervals.covers(column), intervals.covers(Y)) and intervals.covers(column).shape == (2000,)
    for wrong in (Y[:1], np.column_stack([Y, Y]), Y.to_numpy()[None], Y.where(Y > 300)):
        with pytest.raises(InputError, match=r"shape of the intervals|is NaN"):
            intervals.covers(wrong)
    region = llmconf.core.calibrate_region(np.zeros((20, 2)), np.ones((20, 2))).predict(np.zeros((2, 2)))
    with pytest.raises(InputError, match="shape of the intervals"):
        region.covers([0, 5])
    chances, truths = pd.DataFrame({"p": [0.8, 0.4, 0.1]}), pd.DataFrame({"y": [1, 0, 0]})
    for measure in (llmconf.core.brier_score, llmconf.core.calibration_error):
        assert measure(chances, truths) == measure(chances["p"], truths["y"])
    assert llmconf.core.fit_isotonic(chances, truths).predict(chances).tolist() == [1, 0, 0]
    assert llmconf.core.calibrate_local(x, {"only": column}, column).thresholds.table == 0


def test_splits_keep_units_duplicates_and_times_together():
    units, rows = np.arange(300) // 3, pd.DataFrame({"a": np.arange(300) % 290, "b": "x"})
    parts = llmconf.split_by_unit(units, duplicates=rows, seed=1)
    assert sorted(np.concatenate(parts)) == list(range(300)) and 130 < len(parts[0]) < 170
    for names in (units, rows["a"].to_numpy()):
        assert sum(len(set(names[part])) for part in parts) == len(set(names))
    assert units[llmconf.one_per_unit(units)].tolist() == list(range(100))
    days = ["2026-01-10", "2026-01-09", "2026-01-10", "2026-02-01", "2026-03-01"]
    assert [part.tolist() for part in llmconf.split_by_time(days, [0.5, 0.5], gap=1)] == [[0, 1, 2], [4]]
    with pytest.raises(InputError, match="like 2026"):
        llmconf.split_by_time(["1/2/2026", "3/1/2026"], [0.5, 0.5])


def test_the_regression_task_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, x, y in (("old.csv", X, Y), ("new.csv", NEW_X, NEW_Y)):
        x.assign(Prediction=50 + 2 * x["size"], Scale=x["size"], Y=y).to_csv(name, sep=";", decimal=",", index=False)
    assert "normalised" in run("calibrate regression old.csv --group-by town -o r.json").stdout
    given = [strict_json(line) for line in run("predict r.json new.csv").stdout.splitlines()]
    figures = strict_json(run("evaluate r.json new.csv --json").stdout)
    assert figures["coverage"] == np.mean(
        [each["lower"] <= y <= each["upper"] for each, y in zip(given, NEW_Y, strict=True)]
    )
    assert figures["mean_width"] == pytest.approx(np.mean([each["upper"] - each["lower"] for each in given]))
    assert "mean width" in run("sweep regression old.csv --score signed").stdout
    (tmp_path / "bad.csv").write_text("prediction,y\n1,2\n1,-2\n")
    assert "bad.csv, line 3: y is -2" in run("calibrate regression bad.csv --score pearson --power 1.5 -o x", 1).stderr


def test_a_router_escalates_a_wide_interval():
    task = Regression().calibrate([{"prediction": 0, "y": y, "scale": 1} for y in range(19)])
    router = Router(task, lambda decision: "asked", max_width=40)
    assert (router.route(100, scale=1).answer, router.route(100, scale=2).reason) == ((83, 117), "too_wide")


@pytest.mark.parametrize("kind", ["split", "distribution", "local", "best", "outputs", "classes"])
def test_with_units_the_guarantee_is_about_units_also_after_loading(kind, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 2))
    y, units = x[:, 0] + np.sin(50 * x[:, 1]), np.arange(600) // 3
    if kind == "classes":
        fitted = ConformalClassifier(LogisticRegression()).fit(x, y > 0, units=units)
    elif kind == "outputs":
        fitted = ConformalRegressor(Ridge()).fit(x, np.column_stack([y, -y]), units=units)
    else:
        estimator = {"a": Ridge(), "b": Ridge(100)} if kind in ("local", "best") else Ridge()
        fitted = ConformalRegressor(estimator).fit(x, y, units=units, method=kind)
    assert "one from each new unit" in fitted.guarantee and "units used to calibrate" in fitted.guarantee
    fitted.save(tmp_path / "rule.json")
    assert llmconf.load(tmp_path / "rule.json").guarantee == fitted.guarantee
    if kind != "distribution":
        assert "one from each new unit" in fitted.at(0.3).guarantee
