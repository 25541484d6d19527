"""Each component in plain Python: lists, loops and `math`. Nothing here imports the package."""
