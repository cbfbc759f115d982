"""Conversion between codes and the user's frames, arrays and lists."""
