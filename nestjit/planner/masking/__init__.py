"""Skipping of the trailing columns that an attention mask hides from a whole tile."""
