"""What varies from one crop to the next."""
