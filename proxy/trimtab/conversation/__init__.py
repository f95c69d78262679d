"""Messages, tools, tokens and ranking: what every other floor shares."""
