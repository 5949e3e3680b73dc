"""Dependence tests for parallel loops."""
