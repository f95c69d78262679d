"""Keeps each request inside its model's window: finds the window, sizes the prompt, and words a refusal."""
