"""Passes on buffers and memory traffic."""
