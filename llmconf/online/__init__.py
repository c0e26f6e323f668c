"""Calibration that adapts as outcomes arrive."""

from llmconf.online.backtests import Backtest, BacktestRun, backtest
from llmconf.online.issued import IssuedInterval, IssuedSet
from llmconf.online.online import Online
from llmconf.online.state_files import OnlineFile

__all__ = ["Backtest", "BacktestRun", "IssuedInterval", "IssuedSet", "Online", "OnlineFile", "backtest"]
