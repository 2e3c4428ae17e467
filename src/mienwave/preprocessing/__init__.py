"""Steps applied to EEG samples before feature extraction."""
