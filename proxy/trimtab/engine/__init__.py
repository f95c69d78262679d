"""A request in, a plan out. `serve`, `inspect` and `simulate` all run on it."""
