"""The steps from an image to its hands, and the runners that put them on a CPU or a GPU."""

from handrot.pipeline.pipeline import Pipeline, build_pipeline
from handrot.pipeline.presets import PRESETS, Search

__all__ = ["PRESETS", "Pipeline", "Search", "build_pipeline"]
