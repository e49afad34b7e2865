"""Probes and explanations of trained models."""
