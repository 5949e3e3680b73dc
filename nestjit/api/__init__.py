"""The public API: parsing, rewriting, running and comparing modules."""
