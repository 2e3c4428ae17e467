"""The public readers of EEG recordings and feature tables."""
