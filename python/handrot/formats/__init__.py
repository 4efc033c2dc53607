"""Datasets in, results out."""

from handrot.formats.datasets import read_dataset
from handrot.formats.results import Result, read_results
from handrot.formats.sample import DatasetError, Sample

__all__ = ["DatasetError", "Result", "Sample", "read_dataset", "read_results"]
