"""Statistics of expert counts that SQL cannot give."""
