"""Several cameras in one frame: fused road users, an occupancy grid and a map."""
