"""The dump's declared records: what they refuse, and that stored dumps, journals and the manual agree with them."""

import json
import re
from pathlib import Path
from typing import get_args, get_type_hints

import msgspec
import pytest

from torchrig._target import schema
from torchrig._target.recorded_calls import tensors_in
from torchrig.errors import InputError
from torchrig.fusion._dump.journals import fold_journals
from torchrig.fusion._dump.load import load_dump

ROOT = Path(__file__).parents[2]


def stored_index(name="dump-v1-full"):
    return json.loads((ROOT / "tests/fixtures" / name / "dump.json").read_bytes())


def first(index, table):
    return next(iter(index[table].values()))


WRONG_FIELDS = {
    "grid": lambda index: first(index, "calls").update(grid="x"),
    "held_bytes": lambda index: first(index, "calls").update(held_bytes=None),
    "role": lambda index: first(index, "calls")["args"][0].update(role="lost"),
    "args": lambda index: first(index, "kernels").update(args=3),
    "checkpointed": lambda index: first(first(index, "runs"), "ops").update(checkpointed="no"),
    "phase": lambda index: first(index, "passes").update(phase="sideways"),
    "outputs": lambda index: first(index, "checks")["outputs"][0].pop("node"),
    "overflow": lambda index: first(index, "wholes").update(overflow=[]),
    "ran_uncompiled": lambda index: index.update(ran_uncompiled="no"),
    "steps": lambda index: index.update(steps="two"),
}


@pytest.mark.parametrize("field", WRONG_FIELDS)
def test_a_field_of_the_wrong_type_is_named_in_one_line(tmp_path, field):
    WRONG_FIELDS[field](index := stored_index())
    (tmp_path / "dump.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match=rf"\Athe dump .* is damaged: in dump\.json, .*\.{field}\b.*\Z"):
        load_dump(tmp_path)


def test_unknown_fields_and_undecodable_paths_are_kept(tmp_path):
    index = stored_index()
    first(index, "calls")["added_later"] = 1
    index["python"] = first(index, "sources")["file"] = "/home/\udcd6\udcd0/python"
    index["missed"] = {"reading /home/\udcd6\udcd0 failed": 1}
    (tmp_path / "dump.json").write_text(json.dumps(index))
    assert load_dump(tmp_path).index == index


@pytest.mark.parametrize("name", ["dump-v1", "dump-v1-full"])
def test_every_stored_field_is_declared(name):
    index = stored_index(name)
    declared = json.loads(json.dumps(msgspec.convert(index, schema.DumpIndex)))  # This drops the undeclared.
    assert {**declared, "settings": None} == {**index, "settings": None}  # Those go by torch's own names.
    tensors = [tensor for call in index["calls"].values() for tensor in tensors_in(call)]
    assert msgspec.convert(tensors, list[schema.TensorEntry]) == tensors


def test_the_manual_names_every_stored_field_of_the_index():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/formats.md").read_text("utf-8").partition("## Dump")[2]))
    assert get_type_hints(schema.DumpIndex).keys() - named == {"interrupted"}


RECORDS = [
    {"kind": "process", "python": "python", "torch": "2.6.0"},
    {"kind": "grid", "key": "c", "grid": [4, 1, 1]},
    {"kind": "count", "key": "p"},
    {"kind": "stand-in", "key": "p", "scale": 1.25},
    {"kind": "unused-gradients", "key": "r", "skipped": ["1"], "fills": ["c"]},
    {"kind": "whole-call", "key": "w", "work": {"p": 1}},
    {"kind": "ahead-of-time"},
    {"kind": "uncompiled-steps", "steps": 3},
    {"kind": "outside"},
    {"kind": "stopped", "steps": 3},
    {"kind": "cause", "id": "locale-not-utf8"},
    {"kind": "missed", "reason": "why"},
    {"kind": "uncompiled-failed", "reason": "why"},
    {"kind": "unsupported", "reason": "why"},
    {"kind": "define", "table": "configs", "key": "k", "value": {"XBLOCK": 8}},
]


def folded(folder, *records):
    """Fold records whose definitions stand in a later journal, as a forked process's may."""
    tables = ("calls", "passes", "runs", "wholes")
    definitions = [{"kind": "define", "table": table, "key": table[0], "value": {}} for table in tables]
    for name, lines in (("a", records), ("b", definitions)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return fold_journals(folder)


@pytest.mark.parametrize("declared", get_args(schema.JournalRecord))
def test_every_declared_record_changes_what_is_folded(tmp_path, declared):
    (record,) = [record for record in RECORDS if (record["kind"],) == get_args(get_type_hints(declared)["kind"])]
    assert folded(tmp_path, record) != folded(tmp_path)


def test_counts_and_samples_add_up(tmp_path):
    index = folded(tmp_path, *RECORDS, *RECORDS, {"kind": "whole-call", "key": "w"}, {"kind": "added-later"}).index
    assert index["passes"]["p"] == {"calls": 2, "stand_ins": 2, "stand_in_scale": 2.5}
    assert (index["missed"], index["processes"]) == ({"why": 2}, 1)
    assert index["wholes"]["w"] == {"calls": 3, "samples_us": [], "work": {"p": 1}}


@pytest.mark.parametrize(
    "record",
    [
        {"kind": "stopped", "steps": "3"},
        {"kind": "cause", "id": None},
        {"kind": "count", "key": "absent"},
        {"kind": "define", "table": "missed", "key": "k", "value": {}},
        [],
    ],
)
def test_a_malformed_record_names_its_journal(tmp_path, record):
    with pytest.raises(InputError, match=r"a\.jsonl has a line that cannot be read"):
        folded(tmp_path, record)
