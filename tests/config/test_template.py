import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tenantry.errors import BadInput, Findings
from tenantry.template.reader import read_template

from tests.support import load_template

HEAD = "Resources: {}\nMetadata:\n"


def loaded(folder, content, name="template.yaml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_template(folder / name)


def test_scalars_stay_as_they_were_typed(tmp_path):
    text = HEAD + "  200: [2012-10-17, yes, 012345670123, 1.10, 1e3, 0x1F, 1:30, 30, 1.5, true, ~]"
    assert loaded(tmp_path, text)["Metadata"] == {
        "200": [
            "2012-10-17",
            "yes",
            "012345670123",
            "1.10",
            "1e3",
            "0x1F",
            "1:30",
            30,
            1.5,
            True,
            None,
        ]
    }


def test_short_tags_merges_and_windows_files(tmp_path):
    text = HEAD + (
        "  a: &a {x: !GetAtt S.Outputs.Y, y: !If [C, !Ref 1, !GetAZs ], z: !Condition C}\n"
        "  b: {<<: *a, y: 2}\n"
    )
    found = loaded(tmp_path, text.replace("\n", "\r\n").encode("utf-16"))["Metadata"]
    assert found["a"] == {
        "x": {"Fn::GetAtt": ["S", "Outputs.Y"]},
        "y": {"Fn::If": ["C", {"Ref": "1"}, {"Fn::GetAZs": ""}]},
        "z": {"Condition": "C"},
    }
    assert found["b"] == found["a"] | {"y": 2}
    assert found["b"]["x"] is not found["a"]["x"]


@pytest.mark.parametrize("key", ['"<<"', "'<<'"])
def test_a_quoted_merge_key_is_an_ordinary_key(tmp_path, key):
    text = HEAD + f"  {key}: {{a: 1}}\n  <<: {{b: 2}}\n"
    assert loaded(tmp_path, text)["Metadata"] == {"<<": {"a": 1}, "b": 2}


def test_a_key_may_be_repeated_with_the_same_value(tmp_path):
    text = HEAD + "  a: {b: [!Ref C]}\n  a:\n    b: [!Ref C]\n"
    assert loaded(tmp_path, text)["Metadata"] == {"a": {"b": [{"Ref": "C"}]}}


def test_a_value_is_located_at_its_key_and_a_repeated_one_at_the_alias(tmp_path):
    text = HEAD + "  a: &a\n    x:\n      - !Ref P\n  b: *a\n  c:\n    <<: *a\n    y: 1\n"
    (tmp_path / "t.yaml").write_text(text)
    template = read_template(tmp_path / "t.yaml", "t.yaml", Findings())
    paths = [("a", "x"), ("a", "x", 0, "Ref"), ("b", "x", 0), ("c", "x", 0), ("c", "y")]
    assert [template.at("Metadata", *path).line for path in paths] == [4, 5, 6, 7, 9]


def test_embedded_code_keeps_its_no_break_spaces(tmp_path):
    assert loaded(tmp_path, HEAD + "  a: |\n    \xa0b\n")["Metadata"] == {"a": "\xa0b\n"}


BOMB = "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "content", "line", "words"),
    [
        ("t.yaml", "", 1, "not a CloudFormation template"),
        ("t.yaml", HEAD + "  a: 1\n  a: 2\n", 4, "already set"),
        ("t.yaml", HEAD + "  a: [true]\n  a: ['true']\n", 4, "already set"),
        ("t.yaml", HEAD + "  a: {{resolve:ssm:x}}\n", 3, "plain text"),
        ("t.yaml", HEAD + "  a: &a [*a]\n", 3, "no anchor that ends above"),
        ("t.yaml", HEAD + "  a0: &a0 x\n" + BOMB, 9, "aliases are expanded"),
        ("t.yaml", HEAD + "  a: " + "[" * 150 + "]" * 150, 3, "levels deep"),
        ("t.yaml", HEAD + "---\na: 1\n", 4, "second YAML document"),
        ("t.yaml", HEAD + "  a: \x01\n", 3, "control character"),
        ("t.yaml", "Resources:\n  Q:\n    Type:\xa0AWS::SQS::Queue\n", 3, "no-break space"),
        ("t.yaml", HEAD + "  a: |\n    \xa0b\n\xa0 c: 1\n", 5, "no-break space"),
        ("t.yaml", "Resources:\n  Q: {Properties: {}}\n", 2, "has no Type"),
        ("t.json", '{"Resources": {},\n"A": 1,\n}', 3, "not valid JSON"),
        ("t.json", '{"Resources": {},\n\n"Resources": []}', 3, "already set"),
        ("t.json", '{"a":\n' + "[" * 50_000, 2, "levels deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_refused_at_their_line(tmp_path, name, content, line, words):
    with pytest.raises(BadInput) as raised:
        loaded(tmp_path, content, name)
    [problem] = raised.value.problems
    assert words in problem.message
    assert problem.where.line == line or "JSON" in words  # Python 3.13 blames the comma's line


DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(data=DATA)
def test_any_data_survives_json_and_yaml(tmp_path_factory, data):
    folder = tmp_path_factory.getbasetemp()
    template = {"Resources": {}, "Metadata": data}
    assert loaded(folder, json.dumps(template, indent="\t"), "any.json") == template
    assert loaded(folder, yaml.safe_dump(template), "any.yaml") == template
