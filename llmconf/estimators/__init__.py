"""The core around any estimator or pipeline in scikit-learn's style."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmconf.estimators.classifier import ConformalClassifier
    from llmconf.estimators.regressor import ConformalRegressor
else:

    def __getattr__(name: str) -> type:
        """These two import scikit-learn, which takes a second, so they wait until they are used."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{name.removeprefix('Conformal').lower()}"), name)


__all__ = ["ConformalClassifier", "ConformalRegressor"]
