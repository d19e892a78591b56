"""The only state between frames: tracks of road users, and a steady ground."""
