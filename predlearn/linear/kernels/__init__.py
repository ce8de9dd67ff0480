"""A kernel under a ridge, solved on the true problem in the coefficients of its training rows."""
