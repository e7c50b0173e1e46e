import json
import os
import shlex
import sys

import pytest

from dorb_fairseq import cli, limits
from dorb_fairseq.corpora.parallel_markup import read_sgml, read_wmt_xml
from dorb_fairseq.corpora.squad import read_squad
from dorb_fairseq.corpora.webnlg import read_webnlg
from dorb_fairseq.errors import DorbError
from dorb_fairseq.example import Example
from dorb_fairseq.prepared.build import write_spool
from dorb_fairseq.prepared.manifest import SplitCounts
from dorb_fairseq.rewards.command import Command
from dorb_fairseq.rewards.process import LineProcess


def webnlg(path, text, references):
    triples = "<modifiedtripleset><mtriple>a | b | c</mtriple></modifiedtripleset>"
    texts = f"<lex><text>{text}</text></lex>" * references
    path.write_text(f"<benchmark>\n<entry>{triples}{texts}</entry></benchmark>")
    return list(read_webnlg([path], "en"))


def wmt(path, text, references):
    texts = f'<ref><seg id="1">{text}</seg></ref>' * references
    path.write_text(f'<dataset>\n<doc><src><seg id="1">a</seg></src>{texts}</doc></dataset>')
    return list(read_wmt_xml(path, "en", "de"))


@pytest.mark.parametrize("read", [webnlg, wmt])
def test_xml_is_read_up_to_each_limit_and_refused_past_it(tmp_path, read):
    path = tmp_path / "dev.xml"
    assert len(read(path, "x", 1000)[0].references) == 1000
    with pytest.raises(DorbError, match=r"dev.xml, line 2: .* 1,001 references, over the limit"):
        read(path, "x", 1001)

    assert len(read(path, "x" * 20_000, 1)[0].references[0]) == 20_000
    with pytest.raises(DorbError, match=r"line 2: .* a reference of 20,001 characters"):
        read(path, "x" * 20_001, 1)

    inner = limits.MAX_XML_DEPTH - 4
    assert read(path, f"{'<i>' * inner}x{'</i>' * inner}", 1)[0].references == ["x"]
    for depth in (inner + 2, 10**6):  # libxml2's versions differ by one
        with pytest.raises(DorbError, match=r"line 2: .* nest deeper than the limit of 256"):
            read(path, f"{'<i>' * depth}x{'</i>' * depth}", 1)


@pytest.mark.parametrize(
    ("output", "references", "message"),
    [
        ("a " * 10_001, ["a"], "an output of 20,001 characters"),
        ("a", ["a " * 10_001], "a reference of 20,001 characters"),
        ("a", ["a"] * 1001, "1,001 references"),
    ],
    ids=["output", "reference", "count"],
)
def test_scoring_refuses_what_is_past_a_limit(tmp_path, capsys, output, references, message):
    paths = [tmp_path / f"{index}.txt" for index in range(1 + len(references))]
    for path, text in zip(paths, [output, *references], strict=True):
        path.write_text(text)
    hyp, *refs = map(str, paths)
    assert cli.main(["score", "--metrics", "ter", "--hyp", hyp, "--ref", *refs]) == 1
    assert message in capsys.readouterr().err


def test_preparing_drops_such_a_training_input_and_refuses_any_other(tmp_path):
    examples = [Example("a", ["b"]), Example("c", ["b"] * 1001)]
    assert len(write_spool(examples, tmp_path, "train", SplitCounts(), True)) == 1
    with pytest.raises(DorbError, match="valid input that starts 'c' has 1,001 references"):
        write_spool(examples, tmp_path, "valid", SplitCounts(), True)


def test_a_squad_paragraph_has_the_limit_of_a_source(tmp_path):
    question = {"question": "q", "answers": [{"text": "a", "answer_start": 0}]}
    paragraph = {"context": "a" * 1_000_001, "qas": [question]}
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    with pytest.raises(DorbError, match="a paragraph of over 1,000,000 characters"):
        list(read_squad([tmp_path / "a.json"]))


def test_sgml_tags_that_never_close_are_refused(tmp_path):
    (tmp_path / "a.sgm").write_text("<doc <seg \n" * 200_000)  # hours, were each read to the end
    with pytest.raises(DorbError, match="holds no <seg>"):
        read_sgml(tmp_path / "a.sgm")


def test_a_talkative_program_does_not_fill_the_disk():
    script = "while read line; do head -c 500000 /dev/zero >&2; echo $line; done"
    program = LineProcess("Chatter", ["sh", "-c", script])
    assert [program.ask(str(number), int) for number in range(20)] == list(range(20))
    assert os.fstat(program._stderr.fileno()).st_size < 2_000_000


def test_a_reply_nested_without_end_is_refused():
    reward = Command("en", run=shlex.join([sys.executable, "-c", "input(); print('[' * 10**6)"]))
    reward.name = "deep"
    with pytest.raises(DorbError, match="which is not JSON"):
        reward(["a"], [Example("", [])])
