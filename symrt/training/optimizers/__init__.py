"""Optimizers, their states, clipping and learning-rate schedules."""
