"""The lowering rule of each op."""
