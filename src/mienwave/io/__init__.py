"""Readers of tables, EEG, video and feature files, and writers of output files."""
