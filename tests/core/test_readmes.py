"""The Chinese README says what the English one does."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENGLISH, CHINESE = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "README.zh-CN.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(text):
    return [re.sub(r" *#.*", "", block) for kind, block in FENCED.findall(text) if kind == "sh"]


def samples(text):
    return [block for kind, block in FENCED.findall(text) if kind == "text"]


def links(text):
    return [link for link in re.findall(r"\]\(([^)]+)\)", text) if not link.startswith("README")]


def paragraphs(text):
    """Each paragraph, item and table row. Within one, the two languages put things in different orders."""
    return re.split(r"\n\n|\n(?=[-|])", FENCED.sub("", text))


def figures(text):
    return [sorted(re.findall(r"\d+(?:\.\d+)*%?", paragraph)) for paragraph in paragraphs(text)]


def names(text):
    return [sorted(re.findall(r"`([^`]+)`", paragraph)) for paragraph in paragraphs(text)]


@pytest.mark.parametrize("parts", [commands, samples, links, figures, names])
def test_both_have_the_same(parts):
    assert any(parts(ENGLISH))
    assert parts(CHINESE) == parts(ENGLISH)


def test_each_leads_to_the_other():
    assert "](README.zh-CN.md)" in ENGLISH and "](README.md)" in CHINESE
