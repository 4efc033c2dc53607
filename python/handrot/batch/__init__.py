"""Runs a detector over files, folders, videos and cameras, and writes what it finds."""

from handrot.batch.job import Job
from handrot.batch.worker import Finder

__all__ = ["Finder", "Job"]
