"""Running the pipeline over recordings, on one machine or many."""
