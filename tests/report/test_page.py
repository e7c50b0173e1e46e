import base64
import json
import math
import os
import shutil
import subprocess

import pytest
from lxml import etree, html

from dorb_fairseq.report.alerts import find_alerts
from dorb_fairseq.report.page import render_page
from dorb_fairseq.report.styles import metric_styles
from tests.report.simulated import CREDIT, OUTPUT, as_run, simulate

MARKUP = '<script>alert("两只狗")</script> &amp; {{ 1 }}'
REWARD, NAME = r"<u>$\bad{$ 简洁", "_<u>$x^$"
PROMISED = ("update", "arm", "probabilities", "scores", "scaled")
VERDICT = {
    "candidates": [
        {"update": 0, "scores": {"bleu": 37.5, MARKUP: 1}, "length": 15},
        {"update": 30, "scores": {"bleu": 36.0, MARKUP: 1}, "length": 14},
    ],
    "kept": 0,
    "file": "checkpoint_best.pt",
    "metric": "rewards",
    "split": MARKUP,
    "inputs": 1000,
    "beam": 5,
    "intervals": {"bleu": (-2, -1)},
    "advice": MARKUP,
    "is_final": True,
}


def page_of(*runs):
    metrics = metric_styles(runs)
    return render_page(runs, metrics, {run: find_alerts(run, metrics) for run in runs})


def text_of(page):
    return " ".join(html.fromstring(page).body.text_content().split())


def plot_texts(page):
    sources = html.fromstring(page).xpath("//img/@src")
    images = [etree.fromstring(base64.b64decode(source.partition(",")[2])) for source in sources]
    return [{node.text for node in image.iter("{*}text")} for image in images]


@pytest.fixture(scope="module")
def awkward_page():
    """Two runs, with markup wherever a user's text can go."""
    run = as_run(
        simulate(4, start={"bleu": 0.3, REWARD: -4}, drift=0.5),
        NAME,
        settings={MARKUP: MARKUP, "criterion": MARKUP},
        seconds={"sampling": 30, "gradient": 90},
        outputs=[{"source": MARKUP, "references": ["x" * 500], "before": "", "after": MARKUP}],
        credit=[{**CREDIT, "reference": MARKUP}],
        verdict=VERDICT,
    )
    return page_of(run, as_run([], "a-long-name-" * 8))


def test_markup_stays_text(awkward_page):
    page = html.fromstring(awkward_page)
    assert page.xpath("//script | //u | //s") == []
    assert page.xpath("//ins/text()") == [MARKUP]
    assert f"{NAME}: Outputs are getting longer" in text_of(awkward_page)
    assert any({NAME, REWARD} <= texts for texts in plot_texts(awkward_page))


def test_the_page_needs_no_other_file(awkward_page):
    links = [link for _, _, link, _ in html.fromstring(awkward_page).iterlinks()]
    assert {link.partition(";")[0] for link in links} == {"data:image/svg+xml"}


def test_tokens_are_shaded_by_advantage_and_by_weight(awkward_page):
    advantage, weight = html.fromstring(awkward_page).find_class("tokens")
    assert advantage.text_content() == weight.text_content() == "A dog sits.</s>"
    looks = [(t.get("class"), t.get("style"), t.get("title")) for t in (*advantage[1:3], weight[2])]
    assert looks == [
        ("up", "--shade:0.50", "0.1"),
        ("down", "--shade:1.00", "-0.2"),
        ("up", "--shade:0.50", "2.72"),
    ]


def test_the_summary_gives_recent_means_against_the_start():
    lines = simulate(4, schedule="weighted", start={"bleu": 0})
    for line, score in zip(lines, (0.1, 0.31, 0.32, 0.36), strict=True):
        line |= {"scores": {"bleu": score}, "start_scores": {"bleu": 0.3}}
    assert "BLEU 33.0 +3.0 start 30.0 · last 36.0" in text_of(page_of(as_run(lines)))


def test_the_page_leads_with_the_saved_model_and_not_with_the_rounds():
    run = as_run(simulate(3), verdict=VERDICT, settings={"reward_schedule": "sm"})
    text = text_of(page_of(run))
    assert text.index("Nothing beat the start.") < text.index("Validation")
    _, bleu, *_ = html.fromstring(page_of(run)).find_class("verdict")[0].iter("tr")
    cells = [cell.text_content() for cell in bleu]
    assert cells == ["bleu", "37.50", "36.00", "-1.50", "-2.00 to -1.00"]
    assert "falling scores (from round 8), whether the bandit learns (from round 50)" in text
    assert "since the start" not in text
    assert "No warnings" not in text_of(page_of(as_run(simulate(9), verdict=VERDICT)))
    assert "No warnings" in text_of(page_of(as_run(simulate(9), verdict=VERDICT | {"kept": 30})))


def test_settings_that_differ_come_first():
    runs = [as_run([], settings={"prior": "none", "unset": None, "alpha": a}) for a in (1, 5)]
    _, *rows = html.fromstring(page_of(*runs)).find_class("settings")[0].iter("tr")
    assert [(row.get("class"), [cell.text for cell in row]) for row in rows] == [
        ("differs", ["alpha", "1", "5"]),
        (None, ["prior", "none", "none"]),
    ]


def test_a_run_with_no_round_shows_what_it_has():
    text = text_of(page_of(as_run([], settings={"rewards": ["bleu", "chrf"]}, outputs=[OUTPUT])))
    assert "No round has finished yet" in text
    assert "bleu, chrf" in text
    assert OUTPUT["source"] in text


def test_the_promised_keys_are_enough_and_others_may_mean_anything():
    own = {"child": 3, "children": ["a"], "temperature": 0.5}
    lines = [{key: line[key] for key in PROMISED} | own for line in simulate(3)]
    page = page_of(as_run(lines))
    assert "first round" in text_of(page)
    assert html.fromstring(page).xpath("//figcaption/text()") == [
        "BLEU",
        "chrF",
        "Chance of each reward",
    ]


def test_a_score_that_is_not_a_number_is_left_out():
    lines = simulate(2, schedule="weighted", start={"bleu": 0.3})
    lines[0]["scores"], lines[1]["scores"] = {"bleu": 0.25}, {"bleu": math.nan}
    assert "BLEU 25.0" in text_of(page_of(as_run(lines)))


@pytest.mark.slow
def test_a_long_run_gives_a_small_page():
    lines = simulate(100, schedule="hm") * 100
    page = page_of(as_run([{**line, "update": n} for n, line in enumerate(lines, 1)]))
    assert "10,000 rounds" in text_of(page)
    assert len(page) < 600_000


# Headless Chromium has a least width, so the page is measured inside a frame.
PROBE = """<body><script>
const frame = Object.assign(document.createElement("iframe"), {srcdoc: PAGE, width: 360});
frame.onload = () => {
  const page = frame.contentDocument;
  page.querySelectorAll("details").forEach(run => run.open = true);
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    drawn: [...page.images].map(image => image.naturalWidth > 0 && image.width > 250),
    shade: getComputedStyle(page.querySelectorAll(".tokens span")[2]).backgroundColor,
  });
};
document.body.append(frame);
</script>"""


@pytest.mark.slow
def test_a_browser_draws_every_plot_within_a_phones_width(awkward_page, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.replace("PAGE", json.dumps(awkward_page).replace("<", r"\u003c")))
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    assert json.loads(html.fromstring(dom).findtext(".//title")) == {
        "overflow": 0,
        "drawn": [True] * len(plot_texts(awkward_page)),
        "shade": "rgba(235, 115, 20, 0.65)",
    }
