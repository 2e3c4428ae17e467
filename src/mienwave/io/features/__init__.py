"""Feature tables exported by other tools."""
