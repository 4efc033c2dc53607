"""Timings of the ops and the detector on this machine."""
