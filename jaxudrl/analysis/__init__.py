"""Statistics over seeds: intervals, paired differences, fair tuning, tables, sample complexity and slopes.

The functions take a metric of a sweep, such as `result.error`, and keep its other dimensions.
Every interval is for one point, not for all at once, and takes the seeds to be independent.
"""

from jaxudrl.analysis.means import mean_interval, paired
from jaxudrl.analysis.rates import bound, sample_complexity, slope
from jaxudrl.analysis.tables import table
from jaxudrl.analysis.tuning import Tuned, tuned

__all__ = ["Tuned", "bound", "mean_interval", "paired", "sample_complexity", "slope", "table", "tuned"]
