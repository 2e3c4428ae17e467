"""Group statistics on per-trial measures, with the subject as the unit of analysis."""
