"""Synchronise a video with an EEG recording by the blinks that both contain."""
