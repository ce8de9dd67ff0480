"""How long a series resembles its own past."""

import numpy as np


def persistence(series: np.ndarray) -> float:
    """The integrated autocorrelation time, summed up to the first lag that is not positive."""
    covariance = lagged_products(series - series.mean())
    if not covariance[0] > 0:
        return 1.0
    return float(2 * covariance @ np.cumprod(covariance > 0) / covariance[0] - 1)


def lagged_products(series: np.ndarray) -> np.ndarray:
    """The sum of ``series[i] * series[i + lag]`` for each lag from 0, along the first axis."""
    spectrum = np.fft.rfft(series, 2 * len(series), axis=0)
    return np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: len(series)]
