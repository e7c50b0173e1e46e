import io
import pickle
import re
from contextlib import redirect_stdout

import numpy as np
import pytest
from fairseq import options
from fairseq_cli import generate, interactive

from dorb_fairseq.cli import main
from dorb_fairseq.errors import DorbError
from tests import captioned, toy
from tests.captioned import TOP_DOWN, colour, regions


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return captioned.make_folder(tmp_path_factory.mktemp("captions"))


def shown_regions(batch):
    inputs = batch["net_input"]
    rows = zip(batch["examples"], inputs["src_regions"], inputs["src_padding"], strict=True)
    return {example.source: values[~padding].tolist() for example, values, padding in rows}


def test_a_batch_holds_each_images_regions_and_its_captions_in_plain_form(data):
    task, *_ = captioned.build(data, TOP_DOWN)
    dataset = pickle.loads(pickle.dumps(task.dataset("valid")))
    batch = dataset.collater([dataset[item] for item in (2, 0, 1)])
    assert shown_regions(batch) == {f"p{k}.jpg": regions(k).tolist() for k in (24, 25, 26)}
    references = {example.source: example.references for example in batch["examples"]}
    assert references["p24.jpg"] == next(iter(task.references("valid"))).references
    assert references["p24.jpg"] == ["a red dog", "a red dog runs"]


def test_shuffling_gives_every_input_another_image_of_its_split(data):
    shown = shown_regions(captioned.build(data, f"{TOP_DOWN} --shuffle-images")[3])
    own = {f"p{k}.jpg": regions(k).tolist() for k in range(24, 28)}
    assert sorted(shown.values()) == sorted(own.values())
    assert all(shown[name] != own[name] for name in own)


def test_as_written_keeps_case_and_punctuation_for_the_model_and_the_rewards(tmp_path):
    data = captioned.make_folder(tmp_path, "--as-written", "--vocabulary", "words")
    _, _, criterion, batch = captioned.build(data, f"{TOP_DOWN} --criterion scst")
    targets = criterion.codec.texts(batch["target"], batch["examples"])
    assert targets == [example.references[0] for example in batch["examples"]]
    assert "A red dog." in targets


@pytest.mark.parametrize("arch", [toy.TRANSFORMER, "--arch pointer_generator_small"])
def test_a_text_model_is_refused(data, arch):
    with pytest.raises(DorbError, match=r"reads text, .* use --arch top_down"):
        captioned.build(data, f"--task captioning {arch}")


def test_a_new_input_that_cannot_be_read_is_named(data, tmp_path):
    task, *_ = captioned.build(data, TOP_DOWN)
    np.save(tmp_path / "wide.npy", np.ones((2, 9)))
    for line, message in {
        f"{tmp_path}/wide.npy": "wide.npy have width 9, and those of .* 6",
        f"{tmp_path}/absent.npy": "absent.npy: No such file",
        "dog.jpg": "no encoder for a picture",
        "": "a line is blank",
    }.items():
        with pytest.raises(DorbError, match=message):
            task.read_typed(line)


def run(program, parser, flags):
    """The program's log, and its S- and D- lines in order of input."""
    parser.add_argument("--arch", default="wav2vec2")  # as `fairseq-generate` itself does
    with redirect_stdout(io.StringIO()) as output:
        program.main(options.parse_args_and_arch(parser, flags.split()))
    log = output.getvalue()
    found = (sorted(re.findall(rf"^{k}-(\d+)\t(?:.*\t)?(.*)$", log, re.MULTILINE)) for k in "SD")
    return log, *([text for _, text in lines] for lines in found)


@pytest.mark.slow
def test_a_model_learns_to_look_goes_on_with_rl_and_captions_a_new_image(data, tmp_path, capsys):
    flags = f"{TOP_DOWN} --decoder-hidden-size 48 --dropout 0 --batch-size 16"
    flags += " --save-interval 99 --validate-interval 99"
    mle = toy.train(data, tmp_path / "mle", f"{flags} --lr 2e-2 --max-update 60")
    rl = f"--criterion apdc --rewards cider --finetune-from-model {mle} --bandit-round 1"
    last = toy.train(data, tmp_path / "rl", f"{flags} {rl} --lr 1e-5 --max-update 1")
    assert toy.run_log(tmp_path / "rl")[0]["scores"]["cider"] > 5

    trained = f"{data} --task captioning --path {last} --cpu --beam 2 --batch-size 3"
    scoring = f"{trained} --num-workers 0 --scoring dorb_cider"
    log, names, captions = run(generate, options.get_generation_parser(), scoring)
    assert names == [f"p{k}.jpg" for k in range(28, 36)]
    assert [c.removesuffix(" runs") for c in captions] == [f"a {colour(k)} dog" for k in range(8)]
    (tmp_path / "log").write_text(log)
    capsys.readouterr()
    assert (
        main(f"score --hyp {tmp_path}/log --data {data} --split test --metrics cider".split()) == 0
    )
    assert re.search(r"cider = (\S+)", log)[1] in capsys.readouterr().out

    files = [f"{data.parent}/arrays/{100 + k}.npy" for k in (30, 28, 29)]
    (tmp_path / "typed").write_text("\n".join(files))
    typing = f"{trained} --input {tmp_path}/typed --buffer-size 3"
    _, names, typed = run(interactive, options.get_interactive_generation_parser(), typing)
    assert (names, typed) == (files, [captions[k] for k in (2, 0, 1)])
