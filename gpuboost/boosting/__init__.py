"""Rounds of boosting, and prediction from their result."""
