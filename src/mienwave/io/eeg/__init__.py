"""EEG file formats, channels, timestamps and triggers."""
