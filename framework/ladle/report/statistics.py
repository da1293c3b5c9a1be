"""Estimates from a few runs."""

from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis, without its lowest and highest quarters, rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate(values: np.ndarray) -> np.ndarray:
    """For values [points, runs], the IQM and the ends of its interval, as [points, 3].

    The interval reaches Student's margin t · s / √runs beyond both the mean and the IQM, so it
    serves for either. With up to three runs the two are equal, and it is Student's t interval.
    One run gives no margin.
    """
    # SciPy takes a while to import, and only comparisons need it.
    from scipy.special import stdtrit

    run_count, iqm, mean = values.shape[-1], interquartile_mean(values), values.mean(axis=-1)
    margin = 0.0
    if run_count > 1:
        standard_error = values.std(axis=-1, ddof=1) / np.sqrt(run_count)
        margin = stdtrit(run_count - 1, (1 + CONFIDENCE) / 2) * standard_error
    return np.column_stack([iqm, np.minimum(iqm, mean) - margin, np.maximum(iqm, mean) + margin])


def estimate_interval(values: Sequence[float]) -> tuple[float, ...]:
    """The IQM of `values` and the ends of its interval. One value has no interval."""
    if len(values) < 2:
        return tuple(values)
    return tuple(estimate(np.array([values], float))[0].tolist())
