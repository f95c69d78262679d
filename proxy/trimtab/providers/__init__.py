"""What a provider caches, charges and allows. Nothing outside this package multiplies by a price."""
