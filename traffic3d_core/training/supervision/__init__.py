"""What the heads should say, and the losses on it."""
