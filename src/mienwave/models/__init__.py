"""Recipes, their estimators, and saved models."""
