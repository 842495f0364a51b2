"""Grows trees level by level, on any backend."""
