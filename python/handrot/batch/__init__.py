"""Runs a detector over files, folders, videos and cameras, and writes what it finds."""

from handrot.batch.job import Finder, Job

__all__ = ["Finder", "Job"]
