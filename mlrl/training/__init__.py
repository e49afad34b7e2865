"""Fitting, tracking and the saved model."""
