"""What all pages have in common: one look, no network, and text that can be read on a phone and in the dark."""

import json
from pathlib import Path

import msgspec
import pytest

from torchrig._reports import overview
from torchrig._reports.pages import Bar
from torchrig.accuracy._report import page as accuracy
from torchrig.accuracy._report.result import Accuracy
from torchrig.fusion._comparison import Comparison
from torchrig.fusion._report import page as fusion
from torchrig.optimize._report import files as optimize
from torchrig.optimize._result import Optimization
from torchrig.profile import Profile
from torchrig.profile._report import page as profile

pytestmark = [pytest.mark.browser, pytest.mark.slow]

FIXTURES = Path(__file__).parents[1] / "fixtures"
PAGES = {
    "profile": (profile, Profile, "profile-v1.json"),
    "accuracy": (accuracy, Accuracy, "accuracy-v1.json"),
    "optimize": (optimize, Optimization, "optimize-v1.json"),
    "fusion": (fusion, Comparison, "result-v1.json"),
}
# For each piece of text: its height in pixels, and its contrast with the page as WCAG defines it.
READABILITY = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  return [...document.querySelectorAll("body *:not(script, title)")]
    .filter((tag) => tag.checkVisibility() && [...tag.childNodes].some((node) => node.nodeValue?.trim()))
    .map((tag) => {
      const style = getComputedStyle(tag), ink = light(tag.getScreenCTM ? style.fill : style.color);
      return [parseFloat(style.fontSize) * (tag.getScreenCTM?.().a ?? 1), Math.max(ink / paper, paper / ink)];
    });
}"""


def write(command, path):
    if command == "demo":
        section = overview.Section(
            question="Why?",
            command="torchrig profile",
            answer="long_" * 40,
            facts=[("Python", "<b>/" * 40)],
            bars=[Bar("Step", [("forward", 1), ("other", 2)])],
            links={"More": "more.html"},
        )
        overview.write_page(path, "A title", "A subject", [section])
    else:
        module, kind, name = PAGES[command]
        result = msgspec.convert(json.loads((FIXTURES / name).read_bytes()), kind)
        path.write_text(module.page_text(result), encoding="utf-8")


@pytest.mark.parametrize("command", [*PAGES, "demo"])
def test_a_page_can_be_read_offline_on_a_phone_by_day_and_night(browser, tmp_path, command):
    write(command, path := tmp_path / "page.html")
    tab, fetched, papers = browser.new_page(viewport={"width": 360, "height": 700}), [], set()
    tab.on("request", lambda request: fetched.append(request.url))
    tab.goto(path.as_uri())
    assert fetched == [path.as_uri()]
    assert tab.inner_text("header code") == f"torchrig {command}"
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        papers.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        sizes, contrasts = zip(*tab.evaluate(READABILITY), strict=True)
        assert min(sizes) >= 10 and min(contrasts) >= 4.5
    assert len(papers) == 2
    tab.close()
