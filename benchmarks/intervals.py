"""Regression against crepes and MAPIE: speed, memory, and what CQR and local selection gain."""

import resource
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
from common import best_times, public, report, timed
from crepes import ConformalPredictiveSystem, ConformalRegressor
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import QuantileRegressor, Ridge, TweedieRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import llmconf
from llmconf import core

RNG = np.random.default_rng(0)


class GivenForecasts(RegressorMixin, BaseEstimator):
    """MAPIE wants an estimator. This one costs it no time."""

    def fit(self, pred, y):
        self.fitted_ = self.n_features_in_ = 1
        return self

    def predict(self, pred):
        return np.asarray(pred)[:, 0]


def split_jobs(n):
    pred, new, y, new_y = RNG.normal(size=(4, n))
    groups, new_groups = RNG.integers(50, size=(2, n))

    def mapie(rows=slice(None), new_rows=slice(None)):
        peer = SplitConformalRegressor(GivenForecasts().fit(pred, y), 0.9).conformalize(pred[rows, None], y[rows])
        return peer.predict_interval(new[new_rows, None])

    def crepes_system():
        return ConformalPredictiveSystem().fit(y - pred).predict_p(new, new_y)

    def own_system():
        return core.calibrate_predictive_system(pred, y).cdf(new, new_y)

    return {
        f"split, {n:,}": (
            lambda: ConformalRegressor().fit(y - pred).predict_int(new, confidence=0.9),
            mapie,
            lambda: core.calibrate_regressor(pred, y).predict(new),
        ),
        f"Mondrian, 50 groups, {n:,}": (
            lambda: ConformalRegressor().fit(y - pred, bins=groups).predict_int(new, bins=new_groups, confidence=0.9),
            lambda: [mapie(groups == group, new_groups == group) for group in range(50)],
            lambda: core.calibrate_regressor(pred, y, groups=groups).predict(new, new_groups),
        ),
    } | (
        {}
        if n > 10**5
        else {  # for these, crepes takes time in n^2
            f"predictive system, three quantiles, {n:,}": (
                lambda: (
                    ConformalPredictiveSystem().fit(y - pred).predict_percentiles(new, higher_percentiles=[5, 50, 95])
                ),
                None,
                lambda: core.calibrate_predictive_system(pred, y).quantiles(new, [0.05, 0.5, 0.95]),
            ),
            f"predictive system, CDF, {n:,}": (crepes_system, None, own_system),
        }
    )


def one_row_jobs():
    """A calibration on 10,000 rows answers one row, a hundred times."""
    pred, y = RNG.normal(size=(2, 10_000))
    groups = RNG.integers(50, size=10_000)
    new, group = pred[:1], groups[:1]
    plain, binned = ConformalRegressor().fit(y - pred), ConformalRegressor().fit(y - pred, bins=groups)
    mapie = SplitConformalRegressor(GivenForecasts().fit(pred, y), 0.9).conformalize(pred[:, None], y)
    rule, grouped = core.calibrate_regressor(pred, y), core.calibrate_regressor(pred, y, groups=groups)

    def repeated(function, *arguments, **options):
        return lambda: [function(*arguments, **options) for _ in range(100)]

    return {
        "split, 100 single rows": (
            repeated(plain.predict_int, new, confidence=0.9),
            repeated(mapie.predict_interval, new[:, None]),
            repeated(rule.predict, new),
        ),
        "Mondrian, 100 single rows": (
            repeated(binned.predict_int, new, bins=group, confidence=0.9),
            None,
            repeated(grouped.predict, new, group),
        ),
    }


def cross_job(n):
    x, new, y = RNG.normal(size=(n, 10)), RNG.normal(size=(n, 10)), RNG.normal(size=n)
    return (
        None,
        lambda: CrossConformalRegressor(Ridge(), 0.9, cv=10).fit_conformalize(x, y).predict_interval(new),
        lambda: llmconf.ConformalRegressor(Ridge()).fit(x, y, method="cv+").predict(new),
    )


def speed():
    table = []
    jobs = split_jobs(1_000_000) | split_jobs(10_000) | one_row_jobs() | {"CV+, 5,000 by 5,000": cross_job(5000)}
    for name, runs in jobs.items():
        times = iter(best_times([run for run in runs if run], rounds=7))
        *peers, own = [next(times) if run else np.inf for run in runs]
        shown = ["-" if time == np.inf else f"{1000 * time:.2f}" for time in (*peers, own)]
        table.append([name, *shown, f"{min(peers) / own:.1f}x"])
    report("Calibrate on n rows and predict n", ["work", "crepes ms", "MAPIE ms", "llmconf ms", "ratio"], table)


def regional(n, noise=0.3):
    x = RNG.uniform(0, 3, n)
    return x, {f"model {j}": 1.0 * (x // 1 != j) for j in range(3)}, RNG.normal(0, noise, n)


def large(job):
    if job == "cv+":
        return cross_job(50_000)[-1]()
    return core.calibrate_local(*regional(50_000), localiser=job).predict(*regional(50_000)[:2])


def memory():
    table = [
        [job, *subprocess.check_output([sys.executable, __file__, job], text=True).split()]
        for job in ("cv+", "knn", "gaussian")
    ]
    report("50,000 by 50,000, the whole process", ["work", "seconds", "peak MB"], table)


def houses():
    def draw(n):
        size = RNG.uniform(40, 250, n)
        return size[:, None], 50 + 2 * size + RNG.normal(0, 0.3 * size)

    (x, y), (new_x, new_y), table = draw(10_000), draw(100_000), []
    large_homes = new_x[:, 0] > np.median(new_x)
    for name, model in (
        ("constant band", Ridge()),
        ("CQR", tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.05, 0.95))),
    ):
        hits = llmconf.ConformalRegressor(model).fit(x, y, calibration_share=0.7).predict(new_x).covers(new_y)
        table.append([name, *(f"{part.mean():.1%}" for part in (hits, hits[~large_homes], hits[large_homes]))])
    report("House prices whose noise grows with size: coverage", ["score", "all", "smaller half", "larger half"], table)


def local_against_single(draws, seeds):
    """The single candidate is the best in hindsight, and is calibrated on all the rows.

    Which half of a few hundred rows sets the threshold moves the width by several percent, so each draw of real data
    is halved with several `seeds`.
    """
    local, single = [], []
    for draw, ((x, candidates, y), (new_x, new_candidates, new_y)) in enumerate(draws):
        for seed in range(draw * seeds, (draw + 1) * seeds):
            rule = core.calibrate_local(x, candidates, y, seed=seed)
            result = rule.predict(new_x, new_candidates)
            local.append([result.covers(new_y).mean(), result.width.mean(), rule.single_candidate is not None])
        given = [each if isinstance(each, core.Candidate) else core.Candidate(each) for each in candidates.values()]
        rules = [core.calibrate_regressor(each.pred, y, score=each.score, power=each.power) for each in given]
        new = [getattr(each, "pred", each) for each in new_candidates.values()]
        single.append([rule.predict(pred).width.mean() for rule, pred in zip(rules, new, strict=True)])
    (coverage, width, one_model), best = np.mean(local, axis=0), np.mean(single, axis=0).min()
    return [f"{coverage:.3f}", f"{width:.4g}", f"{best:.4g}", f"{width / best - 1:+.1%}", f"{one_model:.0%}"]


def on_data(x, y, make_candidates, splits):
    for seed in range(splits):
        train, *parts = llmconf.split_by_unit(
            None, [0.4, 0.4, 0.2], duplicates=np.column_stack([x, y, np.arange(len(y)) * (len(y) > 5000)]), seed=seed
        )
        candidates = make_candidates(x[train], y[train])
        yield [(x[rows], candidates(x[rows]), y[rows]) for rows in parts]


def four_models(x, y):
    models = {
        "ridge": Ridge(),
        "knn": KNeighborsRegressor(),
        "forest": RandomForestRegressor(random_state=0),
        "boosting": HistGradientBoostingRegressor(),
    }
    fitted = {name: make_pipeline(StandardScaler(), model).fit(x, y) for name, model in models.items()}
    return lambda new: {name: model.predict(new) for name, model in fitted.items()}


def tweedie_scores(x, y):
    model = make_pipeline(StandardScaler(), TweedieRegressor(power=1.5, alpha=0.1)).fit(x, y)
    return lambda new: {
        name: core.Candidate(model.predict(new), name, power=1.5) for name in ("pearson", "anscombe", "deviance")
    }


def selection():
    concrete, policies = (
        pd.read_csv(public("concrete/concrete.csv")),
        pd.read_parquet(public("aus_auto_insurance/policies.parquet")),
    )
    risks = pd.get_dummies(policies[["Exposure", "VehValue", "VehAge", "DrivAge"]]).to_numpy(float)
    prices = pd.read_parquet(public("france_spot_prices/prices.parquet")).sample(4000, random_state=0)
    known = prices.filter(regex="^(hour|lag_24|dow_|conso)").to_numpy(float)
    table = []
    for noise in (0.3, 1, 3):
        draws = [(regional(1000, noise), regional(2000, noise)) for _ in range(200)]
        table.append([f"three regional models, noise {noise}", *local_against_single(draws, 1)])
    for name, x, y, make_candidates, splits, seeds in (
        ("concrete, four models", concrete.to_numpy()[:, :-1], concrete.strength_mpa.to_numpy(), four_models, 20, 20),
        ("diabetes, four models", *load_diabetes(return_X_y=True), four_models, 20, 20),
        ("france_spot_prices, four models", known, prices.Spot.to_numpy(), four_models, 4, 20),
        ("aus_auto_insurance, three Tweedie scores", risks, policies.ClaimAmount.to_numpy(), tweedie_scores, 5, 1),
    ):
        table.append([name, *local_against_single(on_data(x, y, make_candidates, splits), seeds)])
    header = ["design", "coverage", "mean width", "best single", "change", "took one model"]
    report("Local selection, alpha 0.1", header, table)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        print(f"{timed(large, sys.argv[1])[0]:.1f}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    else:
        memory()
        speed()
        houses()
        selection()
