"""The `traffic3d` command."""
