"""The `acid` command."""
