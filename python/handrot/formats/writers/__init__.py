"""One module for each format that results are exported in."""
