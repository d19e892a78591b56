"""Large general models that label what the data sets leave out."""
