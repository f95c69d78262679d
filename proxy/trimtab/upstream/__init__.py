"""The HTTP client, and what each kind of server says of its window and tokenizer."""
