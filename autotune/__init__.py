"""State-aware dispatch thresholds for PyTorch's GPU matrix inverse."""

from autotune.errors import AutotuneError
from autotune.table import Table
from autotune.table_file import load_table

__all__ = ["AutotuneError", "Table", "load_table"]
