import json

import pytest

from dorb_fairseq.errors import DorbError
from studies import splits


def test_no_held_out_story_is_trained_on_and_the_draw_repeats(tmp_path):
    (source := tmp_path / "stories").mkdir()
    for index in range(1620):
        (source / f"{index}.story").write_text(f"story {index // 2}")

    def drawn(out):
        splits.split_stories(source, out)
        return {x.name: sorted(path.read_text() for path in x.iterdir()) for x in out.iterdir()}

    stories = drawn(tmp_path / "first")
    sizes = {name: len(texts) for name, texts in stories.items()}
    assert sizes == {"train": 10, "valid": 300, "test": 500}
    assert len({text for texts in stories.values() for text in texts}) == 810
    assert drawn(tmp_path / "second") == drawn(tmp_path / "first") == stories

    (source / "new.story").write_text("one more, which changes the draw")
    with pytest.raises(DorbError, match="first exists and is not empty"):
        drawn(tmp_path / "first")


def test_drawn_questions_stay_with_their_split_and_paragraph(tmp_path):
    for split in ("dev", "test"):
        paragraphs = [
            {"context": f"{split}{index}", "qas": [{"id": f"{split}{index}-{n}"} for n in range(3)]}
            for index in range(400)
        ]
        corpus = {"data": [{"paragraphs": paragraphs}]}
        (tmp_path / f"{split}-v1.1.json").write_text(json.dumps(corpus))

    splits.draw_questions(tmp_path, tmp_path / "out")

    for split, count in (("dev", 500), ("test", 1000)):
        (article,) = json.loads((tmp_path / f"out/{split}.json").read_text())["data"]
        kept = {qa["id"]: each["context"] for each in article["paragraphs"] for qa in each["qas"]}
        assert len(kept) == count
        assert all(id_.startswith(f"{context}-") and split in id_ for id_, context in kept.items())

    (tmp_path / "out/test.json").write_text("mine")
    with pytest.raises(DorbError, match="did not write it"):
        splits.draw_questions(tmp_path, tmp_path / "out")
