import json

from handrot.cli import main


def test_the_default_model_on_cmu_mit(shared_data, tmp_path, capsys):
    faces, model = shared_data / "faces", str(tmp_path / "faces.hog")
    crops, scenes = faces / "caltech_faces", faces / "train_non_face_scenes"
    assert main(["hog", "train", str(crops), str(scenes), "--output", model, "--quiet"]) == 0
    figures = []
    for options in ([], ["--dense"]):
        assert main(["hog", "eval", model, str(faces / "test_scenes"), "--json", *options]) == 0
        figures.append(json.loads(capsys.readouterr().out))
    cascade, dense = figures
    assert (cascade["images"], cascade["objects"]) == (130, 511)
    assert cascade["ap"] >= max(93.5, dense["ap"] - 0.5)
