"""Gradient descent in a Lightning ``Trainer``, for any objective and for many at once.

``fitting.train`` makes a ``Job`` of each objective and groups the jobs into stacks.
``session.run`` trains each stack as a ``StackedERM``. ``ERMModule`` is for the user's own
``Trainer``. Both modules descend ``objective.training_objective``.
"""
