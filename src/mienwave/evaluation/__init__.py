"""Splits, scores, statistics and controls."""
