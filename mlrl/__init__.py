"""Patient representations and risk prediction from health records. The Python interface is `mlrl.api`."""

__version__ = "0.1.0"
