"""Describe recordings, studies and models, with their issues."""
