"""Predictions to metrics, intervals, a threshold and a calibration."""
