"""The four training phases, and what feeds them."""
