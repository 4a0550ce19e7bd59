"""A calibration mix, built from the user's own files."""
