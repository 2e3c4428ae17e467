"""Aguiñaga et al. 2021: facial expressions as markers that segment the EEG."""
