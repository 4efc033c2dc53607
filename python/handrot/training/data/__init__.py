"""Labelled images, and the augmented scenes and batches made from them."""
