"""What happened to each request, as metrics and log lines."""
