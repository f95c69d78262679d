"""The record of each request, and the totals that `stats`, `show`, the routes and the page read."""
