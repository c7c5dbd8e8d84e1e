"""An edit changes what it must in a file's text, and nothing else."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tenantry.config.document import parse
from tenantry.config.rewrite import plain, rewrite
from tenantry.config.saving import replace_texts
from tenantry.errors import TenantryError, UsageError
from tenantry.scaffold.tenant_edits import HoldEdit, ValuesEdit, own_values

from tests.config.test_round_trips import NAMES, TRAPS, WRITERS, overrides
from tests.support import write


def edited(text, edit, name="acme.yaml"):
    return rewrite(text, name, edit.apply(plain(parse(text, name))))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: 1", "a: 1\nparameters:\n  B: x"),
        ("a: 1  # one\n# end\n...\n", "a: 1  # one\nparameters:\n  B: x\n# end\n...\n"),
        (
            "parameters:\n    A: 1 # one\n\n# c\nc: 1\n",
            "parameters:\n    A: 1 # one\n    B: x\n\n# c\nc: 1\n",
        ),
        (
            "parameters:\n  A: |\n    # text\nc: 1\n",
            "parameters:\n  A: |\n    # text\n  B: x\nc: 1\n",
        ),
        ("parameters:\n  A:\n  - a\n", "parameters:\n  A:\n  - a\n  B: x\n"),
        ("parameters: {A: 1}  # c\n", "parameters: {A: 1, B: x}  # c\n"),
        ("parameters: { A: 1 }\n", "parameters: { A: 1, B: x }\n"),
        ("{a: 1}", "{a: 1, parameters: {B: x}}"),
        ("parameters: {\n  A: 1  # c, d\n}", "parameters: {\n  A: 1,  # c, d\n  B: x\n}"),
        ("parameters: {\n  A: 1,\n}", "parameters: {\n  A: 1,\n  B: x,\n}"),
        ('{"a": 1}', '{"a": 1, "parameters": {"B": "x"}}'),
        ('{\n\t"a": 1\n}\n', '{\n\t"a": 1,\n\t"parameters": {\n\t\t"B": "x"\n\t}\n}\n'),
        (
            "parameters:\n- ParameterKey: A\n  ParameterValue: a\n",
            "parameters:\n- ParameterKey: A\n  ParameterValue: a\n"
            "- ParameterKey: B\n  ParameterValue: x\n",
        ),
    ],
)
def test_setting_adds_in_the_style_of_the_file_and_unsetting_takes_that_back(before, after):
    assert edited(before, ValuesEdit({"B": "x"})) == after
    assert edited(after, ValuesEdit({"B": None})) == before


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("B: 'a'  # c", "it's", "B: 'it''s'  # c"),
        ('B: "a"', "b", 'B: "b"'),
        ("B: 30", "45", "B: 45"),
        ("B: false", "true", "B: true"),
        ("B: 30", "010", 'B: "010"'),
        ("B: a", "yes", 'B: "yes"'),
        ("B: a", "a: b #c", 'B: "a: b #c"'),
        ("B: a", "[a, b]", 'B: "[a, b]"'),
        ("B: a", "", 'B: ""'),
        ("B: >\n    a\n    b\n  C: c", "d", "B: d\n  C: c"),
        ("B: [a, 'b']", "a,c,no", "B: [a, 'c', \"no\"]"),
        ("B:\n  - a # one\n  - b # two", "b", "B:\n  # one\n  - b # two"),
        ("A: &a x\n  B: *a", "z", "A: &a x\n  B: z"),
        ("B: a  # paid\n  C: c", None, "# paid\n  C: c"),
        ("B: '#a'\n  # about C\n  C: c", None, "# about C\n  C: c"),
        ("{B: a, C: c}", None, "{C: c}"),
    ],
)
def test_a_value_keeps_its_quoting_and_its_comments(before, value, after):
    assert (
        edited(f"parameters:\n  {before}\n", ValuesEdit({"B": value}))
        == f"parameters:\n  {after}\n"
    )


def test_an_empty_section_is_filled_and_the_last_value_takes_its_section_along():
    text = "parameters:  # theirs\na: 1\n"
    filled = edited(text, ValuesEdit({"B": "x"}))
    assert filled == "parameters:  # theirs\n  B: x\na: 1\n"
    assert edited(filled, ValuesEdit({"B": None})) == "# theirs\na: 1\n"
    assert edited("parameters:\n  B:\n  C: c\n", ValuesEdit({"B": None})) == "parameters:\n  C: c\n"
    assert edited("state: held\na: 1\n", HoldEdit(held=False)) == "a: 1\n"


@pytest.mark.parametrize(
    "entry", ["  B: x\n", "  B: x\n  C: y\n", "  - ParameterKey: B\n    ParameterValue: x\n"]
)
@pytest.mark.parametrize(
    "layout", ["parameters:\n  # why\n{}a: 1\n", "a: 1\nparameters:\n{}  # D: z\n"]
)
def test_a_section_stays_for_the_comments_under_it(layout, entry):
    emptied = edited(layout.format(entry), ValuesEdit({"B": None, "C": None}))
    assert emptied == layout.format("")
    assert "\n  B: x\n" in edited(emptied, ValuesEdit({"B": "x"}))


def test_an_edit_that_would_change_another_value_is_refused():
    with pytest.raises(UsageError, match=r"acme\.yaml cannot be edited automatically"):
        edited("parameters:\n  B: &b x\n  C: *b\n", ValuesEdit({"B": "z"}))


changes = st.dictionaries(st.sampled_from(NAMES), st.none() | st.sampled_from(TRAPS) | st.text())


@given(overrides, changes, st.booleans())
def test_any_edit_reads_back_in_other_readers_too(values, change, as_pairs):
    pairs = [{"ParameterKey": key, "ParameterValue": value} for key, value in values.items()]
    wanted = {key: value for key, value in (values | change).items() if value is not None}
    for name, dump in WRITERS:
        text = dump({"account": "1", "parameters": pairs if as_pairs else values})
        load = json.loads if name.endswith("json") else yaml.safe_load
        assert own_values(load(edited(text, ValuesEdit(change), name))) == wanted


def test_files_get_their_content_back_if_one_cannot_be_replaced(tmp_path):
    first, second = (write(tmp_path, {name: "old\r\n"}) / name for name in ("a.yaml", "b.yaml"))

    class Texts(dict):
        def items(self):
            yield from super().items()
            second.unlink()  # as if something else had taken its place, after it was read
            second.mkdir()

    with pytest.raises(TenantryError, match=r"b\.yaml cannot be written"):
        replace_texts(Texts({first: "new\n", second: "new\n"}))
    assert (first.read_bytes(), sorted(tmp_path.iterdir())) == (b"old\r\n", [first, second])
