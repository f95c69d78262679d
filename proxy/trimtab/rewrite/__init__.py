"""Pure stages that decide what the model reads, run as one fold over the history."""
