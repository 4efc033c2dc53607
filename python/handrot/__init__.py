"""Finds every hand in a picture and says which way it points."""
