"""The policy schema, the presets, and choosing a request's team."""
