"""Gradient descent in a Lightning ``Trainer``, for any objective and for many at once."""
