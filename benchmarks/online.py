"""Online calibration against MAPIE's ACI on French spot prices, its speed and memory, and the monitor's delays."""

import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import best_times, public, report, timed
from intervals import GivenForecasts
from mapie.regression import TimeSeriesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import llmconf
from llmconf import core
from llmconf.core.online.alarms import miss_alarm
from llmconf.monitoring.bounds import CALIBRATION_SHARE

WARM_UP = 365


def forecasts():
    """For each hour of 2018 and 2019, a ridge fitted on the two years before, and yesterday's price."""
    prices, parts = pd.read_parquet(public("france_spot_prices/prices.parquet")), []
    columns = [name for name in prices if name.startswith(("lag_", "dow_", "conso"))]
    for hour, own in prices.groupby("hour"):
        old, new = own[own.Date < "2018"], own[own.Date >= "2018"]
        ridge = make_pipeline(StandardScaler(), Ridge(1)).fit(old[columns], old.Spot).predict(new[columns])
        parts.append(
            pd.DataFrame(
                {"time": new.Date, "hour": hour, "y": new.Spot, "ridge": ridge, "naive": new[f"lag_24_{hour:.0f}"]}
            )
        )
    return pd.concat(parts)


def with_mapie(pred, y):
    x, ends = pred[:, None], []
    peer = TimeSeriesRegressor(GivenForecasts().fit(x, y), method="aci", cv="prefit").fit(x[:WARM_UP], y[:WARM_UP])
    for at in range(WARM_UP, len(y)):
        ends.append(peer.predict(x[[at]], confidence_level=0.9, allow_infinite_bounds=True)[1][0, :, 0])
        peer.adapt_conformal_inference(x[[at]], y[[at]], gamma=0.01, confidence_level=0.9)
        peer.update(x[[at]], y[[at]])
    return np.array(ends)


def with_llmconf(pred, y, method):
    online = llmconf.Online(method=method)
    for forecast, outcome in zip(pred, y, strict=True):
        online.update(online.predict(forecast).id, outcome)


def figures(lower, upper, y):
    finite = np.isfinite(upper - lower)
    scores = upper - lower + 20 * np.maximum(np.maximum(lower - y, y - upper), 0)
    return [f"{np.mean((lower <= y) & (y <= upper)):.1%}", f"{scores[finite].mean():.2f}", str((~finite).sum())]


def own_figures(data, forecaster, method):
    (run, *_) = llmconf.backtest(
        data, methods=method, by="hour", warm_up=WARM_UP, columns={"prediction": forecaster}
    ).runs
    return [f"{run.coverage:.1%}", f"{run.interval_score:.2f}", str(run.infinite)]


def prices():
    data, table = forecasts(), []
    for forecaster in ("ridge", "naive"):
        hours = [own for _, own in data.groupby("hour")]
        ends = np.concatenate([with_mapie(own[forecaster].to_numpy(), own.y.to_numpy()) for own in hours])
        table.append(
            [f"{forecaster}: MAPIE's ACI", *figures(*ends.T, np.concatenate([own.y[WARM_UP:] for own in hours]))]
        )
        table += [
            [f"{forecaster}: {name}", *own_figures(data, forecaster, name)] for name in ("adaptive", "aci", "tracker")
        ]
    first, theirs = data[data.hour == 0], pd.read_csv(public("france_spot_prices/aci_reference_hour0.csv"))
    table.append(["hour 0: the authors' forest and ACI", *figures(*theirs.to_numpy().T, first.y.to_numpy()[WARM_UP:])])
    table.append(["hour 0: ridge, adaptive", *own_figures(first, "ridge", "adaptive")])
    report("French spot prices, 2019, alpha 0.1", ["run", "coverage", "interval score", "infinite"], table)


def speed():
    pred, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    table, short = [], (pred[:1365], y[:1365])
    for method in ("adaptive", "aci", "tracker"):
        peer, own = best_times([lambda: with_mapie(*short), lambda m=method: with_llmconf(*short, m)], rounds=5)
        long, peaks = timed(with_llmconf, pred, y, method)[0], []
        for steps in (2000, 1_000_000):
            tracemalloc.start()
            with_llmconf(pred[:steps], y[:steps], method)
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1000:.0f}")
            tracemalloc.stop()
        table.append(
            [
                method,
                f"{peer * 1000:.0f}",
                f"{own / 1365e-6:.1f}",
                f"{peer / 1000 / (own / 1365):.0f}x",
                f"{long:.1f}",
                " / ".join(peaks),
            ]
        )
    header = ["method", "MAPIE us", "llmconf us", "ratio", "us over 1,000,000", "kB at 2,000 / 1,000,000"]
    report("One step: predict, then update", header, table)


def state_files():
    """A call on one group, as a new process would make it: nothing of the file is in memory."""
    y = np.random.default_rng(0).normal(size=WARM_UP).tolist()
    stored = llmconf.Online(by="shop").warm_up([{"shop": 0, "prediction": 0, "y": each} for each in y]).to_dict()
    table = []
    for groups in (1, 1000, 10_000):
        streams = dict.fromkeys(map(str, range(groups)), stored["streams"]["0"])
        with TemporaryDirectory() as folder:
            path = Path(folder) / "state.sqlite"
            llmconf.OnlineFile.create(path, llmconf.Online.from_dict(stored | {"streams": streams}))
            predicts, updates = [], []
            for _ in range(30):
                seconds, issued = timed(partial(llmconf.OnlineFile(path).predict, 0, group=0))
                predicts.append(seconds)
                updates.append(timed(partial(llmconf.OnlineFile(path).update, issued.id, 0, group=0))[0])
            medians = [f"{1000 * np.median(times):.1f}" for times in (predicts, updates)]
            table.append([f"{groups:,}", f"{path.stat().st_size / 1e6:.2f}", *medians])
    report("A state file with a year of outcomes for each group", ["groups", "MB", "predict ms", "update ms"], table)


def alarms():
    rng, spent = np.random.default_rng(0), 0.1 * CALIBRATION_SHARE
    rank, tolerated = core.rank(1000, 0.1), 1 - core.CoverageLaw.of(1000, 0.1).quantile(spent)

    def first_alarm(clean, broken):
        rates = np.repeat([rng.beta(1001 - rank, rank), 0.2], [clean, broken])
        return miss_alarm(1.0 * (rng.random(len(rates)) < rates), tolerated, 0.1 - spent).step or np.inf

    late = np.array([first_alarm(2000, 3000) for _ in range(2000)])
    table = [
        ["false alarms in 5,000 clean steps", f"{np.mean([first_alarm(5000, 0) < np.inf for _ in range(4000)]):.1%}"],
        ["median steps to catch 0.2 from the start", f"{np.median([first_alarm(0, 3000) for _ in range(4000)]):.0f}"],
        ["the same after 2,000 clean steps", f"{np.median(late[late > 2000]) - 2000:.0f}"],
    ]
    report("The monitor: 1,000 calibration rows, alpha 0.1, a budget of 0.1", ["figure", "value"], table)


if __name__ == "__main__":
    warnings.showwarning = lambda *arguments, **more: None  # MAPIE turns its warnings back on at every step
    alarms()
    prices()
    speed()
    state_files()
