"""Short runs that each change one thing, and the tables that compare them."""
