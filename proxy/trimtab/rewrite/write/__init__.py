"""The text that stands in a prompt for what was cut. Each writer is a pure function that gives a string."""
