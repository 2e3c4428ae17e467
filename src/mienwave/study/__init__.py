"""Trials and studies: the trial table, data set layouts and the simulator."""
