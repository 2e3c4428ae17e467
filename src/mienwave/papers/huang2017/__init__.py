"""Huang et al. 2017: decision-level fusion of facial expression and EEG."""
