"""Passes on parallel loops."""
