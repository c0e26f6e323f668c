import pytest

import llmconf
from llmconf import InputError
from llmconf.data.times import read_time
from llmconf.online.steps import FIELDS
from llmconf.tasks.reading import table_of


def names(cells, **reading):
    return [read_time(row["time"])[1] for row in table_of([{"time": cell} for cell in cells], FIELDS, reading).rows]


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        (["1/2/2020", "1/21/2020"], None),
        (["1/2/20 12:00 AM", "1/21/20 0:00"], None),
        (["02.01.2020", "21.01.2020"], None),
        (["2-Jan-20", "21-Jan-20"], None),
        (["January 2, 2020", "Tue Jan 21 2020 01:00:00 GMT+0100"], None),
        (["2020/1/2", "2020/1/21"], None),
        (["2020-01-02 0:00", "20200121"], None),
        ([1577923200000, "1579564800000000000"], None),
        (["02/01/20", "2020-01-21"], "%d/%m/%y"),
        ([43832, "43851,0"], "excel"),
        ([1577923200, 1579564800], "unix"),
    ],
)
def test_one_format_that_fits_the_column(cells, time_format):
    assert names(cells, time_format=time_format) == ["2020-01-02", "2020-01-21"]


def test_months_counts_and_empty_cells():
    assert names(["2020-01", "", "2020-01-21 9:00"]) == ["2020-01-01", None, "2020-01-21T09:00:00"]
    assert names([43851, 43852]) == ["43851", "43852"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/2/2020", "1/3/2020"], "row 1: .*2020-01-02 or 2020-02-01.*--time-format"),
        (["20/01/21", "20/01/22"], "could be.*--time-format"),
        (["1/21/2020", "1/22/2020", "23/1/2020"], "row 3: .*--time-format"),
        (["Jan 21"], "--time-format"),
        (["9:00"], "--time-format"),
        (["2020-01-21 9:00 EST"], "--time-format"),
        (["2020-01-20", "2020-01-21", 43852], "row 3: .*mixes"),
    ],
)
def test_times_are_not_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        names(cells)


def test_an_outcome_finds_its_forecast_however_the_time_is_written():
    online = llmconf.Online()
    online.predict(1.0, time="21 Jan 2020")
    assert online.update_many([{"time": 43851, "y": 1}], time_format="excel")["judged"] == 1
    with pytest.raises(InputError, match="one way only"):
        online.predict(1.0, time="1/2/2020")
