"""Wire formats: bytes to a Conversation and back, stream events, error shapes."""
