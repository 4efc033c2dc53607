"""Datasets in, results out."""

from handrot.formats.datasets import read_dataset
from handrot.formats.exports import EXPORT_FORMATS, export
from handrot.formats.results import Result, read_results
from handrot.formats.sample import DatasetError, Sample

__all__ = [
    "EXPORT_FORMATS",
    "DatasetError",
    "Result",
    "Sample",
    "export",
    "read_dataset",
    "read_results",
]
