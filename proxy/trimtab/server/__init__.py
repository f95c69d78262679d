"""The app, the one chat path, the relay, our own tools and /api/context."""
