"""Compare trackers on a problem or a file, with confidence bands. It needs the extra `study`."""

from importlib.util import find_spec

_EXTRA = ("bs4", "filelock", "matplotlib", "pandas", "pooch", "requests", "scipy", "tqdm")
if _absent := [name for name in _EXTRA if find_spec(name) is None]:
    raise ImportError(
        f"tvjax.study needs {', '.join(_absent)}; install the extra 'study': "
        'pip install ".[study]" in a checkout of tvjax'
    )

from tvjax.data.readers import read_series  # noqa: E402
from tvjax.forecasting import Forecast, forecast  # noqa: E402
from tvjax.study.comparison import Comparison  # noqa: E402
from tvjax.study.lineup import standard_trackers  # noqa: E402
from tvjax.study.metrics import Outcome  # noqa: E402
from tvjax.study.runner import compare  # noqa: E402
from tvjax.study.sampling import SeriesSampler  # noqa: E402
from tvjax.study.sweep_result import Sweep  # noqa: E402
from tvjax.study.sweeps import sweep  # noqa: E402

__all__ = [
    "Comparison",
    "Forecast",
    "Outcome",
    "SeriesSampler",
    "Sweep",
    "compare",
    "forecast",
    "read_series",
    "standard_trackers",
    "sweep",
]
