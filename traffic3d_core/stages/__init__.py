"""The five stages, and the parts that they are made of."""
