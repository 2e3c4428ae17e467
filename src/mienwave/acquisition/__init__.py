"""Devices and replayed files as streams on one clock, and their recorder."""
