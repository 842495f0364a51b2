"""A trained model as host arrays, and its files."""
