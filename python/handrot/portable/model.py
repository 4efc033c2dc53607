"""The pipeline's steps on tensors, in their order, traced into one model."""

import math

import onnx
import torch
from onnx import helper
from torch import Tensor
from torch.export import Dim

from handrot import ops
from handrot.arrays import join
from handrot.detector import Detector
from handrot.geometry import center_squares, envelope
from handrot.networks import LandmarkArchitecture, LandmarkFile, ModelFile, landmarks, refiner
from handrot.networks.engine import Engine, TorchEngine, load_network
from handrot.networks.proposer import STRIDES, decode_windows, flatten_levels, window_anchors
from handrot.pipeline.landmarks import (
    boxes_around,
    landmark_views,
    mean_of_views,
    point_scores,
    points_in_image,
)
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import PROPOSAL_OVERLAP, place_windows, score_levels, window_weights
from handrot.pipeline.refine import (
    SECOND_PASS_FLOOR,
    decode_views,
    mean_with_zoomed,
    refiner_views,
    zoomed_boxes,
)
from handrot.pipeline.sides import paired_sides
from handrot.pipeline.suppress import FINAL_OVERLAP, final_scores, is_between, same_landmarks
from handrot.portable.engine import EmbeddedEngine
from handrot.portable.linking import IMAGE_AXES, Linker, example_image, trace
from handrot.portable.pixels import cut_patch, scaled_canvas, size_of
from handrot.skeleton import LANDMARKS

_OUTPUT_SHAPES = {
    "boxes": [5],
    "scores": [],
    "landmarks": [LANDMARKS, 2],
    "landmark_scores": [LANDMARKS],
    "right": [],
}
_MERGING_ROUNDS = 3


def export_onnx(detector: Detector, float32: bool = False, web: bool = False) -> bytes:
    """A model that finds what `detector.detect` finds.

    Its networks are the 8-bit ones of the model files. With `float32`, or for a file that has
    none, they are unquantised. `web` gives the 8-bit networks' results in a form that is faster in
    WebAssembly, and slower elsewhere.
    """
    if detector.search.proposals != "learned":
        raise ValueError(
            f"only the learned proposer can be exported, and not {detector.search.proposals}"
        )
    if float32 and web:
        raise ValueError("the form for the web has 8-bit networks, so it cannot be float32")
    linker, pipeline, search = Linker(), detector.pipeline(), detector.search

    def engine_of(file: ModelFile) -> Engine:
        if file.graphs and not float32:
            return EmbeddedEngine(file, linker, web)
        return TorchEngine(load_network(file).requires_grad_(False))

    engine, landmark_file = engine_of(pipeline.file), pipeline.landmark_file
    propose, refine = (
        _Proposer(linker, engine, pipeline.file, search),
        _Refiner(linker, engine, search),
    )
    locate = landmark_file and _Landmarker(linker, engine_of(landmark_file), landmark_file, search)

    def detect(image: Tensor) -> list[Tensor]:
        proposals = propose(image)
        proposals = proposals[final_scores(proposals[:, 5], 1.0) >= detector.threshold]
        estimates = refine(proposals[:, :5], image)
        scores = final_scores(proposals[:, 5], estimates[:, 6])
        kept = ops.nms(envelope(estimates[:, :5]), scores, FINAL_OVERLAP)
        kept = kept[scores[kept] >= detector.threshold]
        kept = kept[~is_between(estimates[kept, :5], scores[kept])]
        outputs = [estimates[kept, :5], scores[kept]]
        if locate:
            outputs += locate(estimates[kept], image)
            (best,) = torch.where(_is_best_of_its_kind(outputs[2]))
            outputs = [values[best] for values in outputs]
            outputs[4] = paired_sides(outputs[0], outputs[1], outputs[4], torch.zeros_like(best))
        return [values[: detector.max_hands] for values in outputs]

    names = list(_OUTPUT_SHAPES)[: None if locate else 2]
    main = trace(detect, [example_image()], [IMAGE_AXES], input_names=["image"], output_names=names)
    return _described(linker.link(main), detector).SerializeToString()


class _Proposer:
    """From an image to (N, 6) boxes and scores. Each scale is scanned whole, as one tile."""

    def __init__(self, linker: Linker, engine: Engine, file: ModelFile, search: Search) -> None:
        self._search, weights = search, window_weights(file)

        def windows(canvas: Tensor, placement: Tensor) -> Tensor:
            canvas = canvas.permute(0, 3, 1, 2)
            levels = score_levels(engine, weights, canvas, search.preset.mirrored)
            outputs, anchors = flatten_levels(levels)[0], window_anchors(*canvas.shape[2:])
            likely = outputs[:, 0] > placement[6:8].min()
            outputs = outputs[likely]
            counts, anchors = place_windows(outputs, anchors[likely], placement)
            return join(decode_windows(outputs, anchors), outputs[:, :1].sigmoid())[counts]

        axes = {axis: STRIDES[-1] * Dim(name) for axis, name in enumerate(("rows", "columns"), 1)}
        scan_canvas = linker.function(windows, (example_image()[None], torch.ones(9)), (axes, None))

        def scan(placement: Tensor, image: Tensor) -> Tensor:
            return scan_canvas(scaled_canvas(image, placement[0, 8]), placement[0])

        self._scan = linker.for_each(scan, 9, one_each=False)

    def __call__(self, image: Tensor) -> Tensor:
        preset, (height, width) = self._search.preset, size_of(image)
        scales = torch.stack(preset.padded_scales(height, width, self._search.min_hand_size))
        finest, other = (
            torch.tensor([0, 0, 0, 0, math.inf, math.inf, *preset.floor_logits(is_finest)])
            for is_finest in (True, False)
        )
        tiles = torch.where(scales[:, None] == scales.max(), finest, other)
        windows = self._scan(join(tiles, scales[:, None])[scales > 0], image)
        return windows[ops.nms(center_squares(windows), windows[:, 5], PROPOSAL_OVERLAP)]


class _Refiner:
    """From (N, 5) boxes to (N, 7) estimates."""

    def __init__(self, linker: Linker, engine: Engine, search: Search) -> None:
        def estimate(box: Tensor, image: Tensor) -> Tensor:
            patch = cut_patch(image, refiner.patch_boxes(box), refiner.PATCH_SIZE)
            return decode_views(box, refiner_views(engine, search.preset.mirrored, patch))

        self._estimate, self._second_pass = linker.for_each(estimate, 5), search.preset.second_pass

    def __call__(self, boxes: Tensor, image: Tensor) -> Tensor:
        estimates = self._estimate(boxes, image)
        if not self._second_pass:
            return estimates
        (survivors,) = torch.where(estimates[:, 6] > SECOND_PASS_FLOOR)
        first = estimates[survivors]
        again = mean_with_zoomed(first, self._estimate(zoomed_boxes(first), image))
        return estimates.scatter(0, survivors[:, None].expand_as(again), again)


class _Landmarker:
    """From (N, 7) estimates to their landmarks, landmark scores and chances of a right hand."""

    def __init__(self, linker: Linker, engine: Engine, file: LandmarkFile, search: Search) -> None:
        size = LandmarkArchitecture(**file.architecture).patch_size

        def locate(box: Tensor, image: Tensor) -> Tensor:
            square = landmarks.patch_boxes(box)
            patch = cut_patch(image, square, size)
            outputs = mean_of_views(landmark_views(engine, search.preset.mirrored, patch))
            scores = point_scores(outputs, file.weights["calibration"])
            points = points_in_image(square, outputs).flatten(1)
            return join(points, scores, outputs.right_logit[:, None].sigmoid())

        self._locate, self._second_pass = linker.for_each(locate, 5), search.preset.second_pass

    def __call__(self, estimates: Tensor, image: Tensor) -> list[Tensor]:
        boxes = join(estimates[:, :4], estimates[:, 5:6])
        if self._second_pass:
            boxes = boxes_around(self._one_pass(boxes, image)[0], boxes)
        return self._one_pass(boxes, image)

    def _one_pass(self, boxes: Tensor, image: Tensor) -> list[Tensor]:
        points, scores, right = self._locate(boxes, image).split([2 * LANDMARKS, LANDMARKS, 1], 1)
        return [points.unflatten(1, (LANDMARKS, 2)), scores, right[:, 0]]


def _is_best_of_its_kind(points: Tensor) -> Tensor:
    """Which hands `merge_same_landmarks` keeps. Each round settles one more link of a chain."""
    better, worse = same_landmarks(points)
    nobody = rivals = torch.zeros_like(points[:, 0, 0])
    for _ in range(_MERGING_ROUNDS):
        rivals = nobody.scatter_add(0, worse, (rivals[better] == 0).float())
    return rivals == 0


def _described(model: onnx.ModelProto, detector: Detector) -> onnx.ModelProto:
    """With plain names for the free axes, and a note of what made it."""
    describe, graph = helper.make_tensor_value_info, model.graph
    graph.input[0].CopyFrom(describe("image", onnx.TensorProto.UINT8, ["height", "width", 3]))
    for output in graph.output:
        shape = ["hands", *_OUTPUT_SHAPES[output.name]]
        output.CopyFrom(describe(output.name, onnx.TensorProto.FLOAT, shape))  # type: ignore[arg-type]
    model.producer_name, model.doc_string = "handrot", repr(detector)
    return model
