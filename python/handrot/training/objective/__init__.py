"""What the networks are asked for: examples, assignment and losses."""
