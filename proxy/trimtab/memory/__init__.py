"""Notes, pins and what is learned of agents, on SQLite or Redis."""
