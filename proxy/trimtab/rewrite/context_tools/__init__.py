"""The `context_*` tools, which the proxy answers itself."""
