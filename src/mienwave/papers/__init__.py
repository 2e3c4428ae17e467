"""The published methods that mienwave reproduces."""
