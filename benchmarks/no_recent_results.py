"""A plug-in for accuracy.py's ablation, under which a test's `recent` mean is only a copy of its last result."""

from mlrl.cohort import courses

courses.RECENT_PARTS = 10**9
