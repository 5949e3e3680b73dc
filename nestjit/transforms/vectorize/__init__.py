"""Rewriting structured ops, pads, packs and insertions as ops of the vector dialect, and patterns on those ops."""
