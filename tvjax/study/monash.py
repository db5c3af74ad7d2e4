"""The paper's three data sets from the Monash forecasting archive."""

from tvjax.data.monash import DATASETS, fetch

__all__ = ["DATASETS", "fetch"]
