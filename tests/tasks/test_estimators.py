import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import llmconf
from llmconf import ConformalClassifier, ConformalRegressor, InputError, Regression, Router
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


def test_a_class_that_the_estimator_never_saw_still_counts():
    x, labels = X[["size"]], np.where(Y > 300, "b", np.where(np.arange(2000) % 3, "a", "new"))
    calibrated = ConformalClassifier(LogisticRegression().fit(x[labels != "new"], labels[labels != "new"])).calibrate(
        x, labels
    )
    assert calibrated.classes == ["a", "b", "new"] and calibrated.predict(x).all()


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
