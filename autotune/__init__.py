"""State-aware dispatch thresholds for PyTorch's GPU matrix inverse."""

from autotune.errors import AutotuneError, AutotuneWarning
from autotune.plugins import route
from autotune.runtime.switch import cure, disable, enable
from autotune.table import Table
from autotune.table_file import load_table

__all__ = ["AutotuneError", "AutotuneWarning", "Table", "cure", "disable", "enable", "load_table", "route"]
