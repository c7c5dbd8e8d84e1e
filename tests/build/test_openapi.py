"""A `$ref` to another file is written out, wherever the OpenAPI definition stands."""

import json

import pytest

from tests.build.support import built, refused, sam, service

SCHEMAS = """\
Address: {type: object, properties: {zip: {type: string, example: 01234}}}
Order:
  type: object
  properties:
    to: {$ref: "#/Address", description: Where it goes}
    error: {$ref: "nested/the%20error.json"}
    $ref: {type: string}
Node: {type: object, properties: {next: {$ref: "#/Node"}}}
"a/b": {allOf: [{type: integer}]}
"""
SHARED = {
    "shared/schemas.yaml": "\ufeff" + SCHEMAS.replace("\n", "\r\n"),
    "shared/nested/the error.json": '{"type": "string"}',
}
ADDRESS = {"type": "object", "properties": {"zip": {"type": "string", "example": "01234"}}}
ORDER = {
    "type": "object",
    "properties": {
        "to": ADDRESS | {"description": "Where it goes"},
        "error": {"type": "string"},
        "$ref": {"type": "string"},
    },
}


def definition(reference, version="openapi: 3.0.1", section="components: {schemas: {It: %s}}"):
    entry = json.dumps({"$ref": reference})
    return f"{version}\ninfo: {{title: t, version: '1'}}\npaths: {{}}\n{section % entry}\n"


def api(name, text, how="DefinitionUri: api/openapi.yaml", files=None):
    template = sam(f"Api:\n  Type: AWS::Serverless::Api\n  Properties: {{StageName: v1, {how}}}\n")
    return service(name, template, files={"api/openapi.yaml": text, **(files or {})})


UP = "../../../shared/schemas.yaml#"
INCLUDE = (
    "DefinitionBody: {'Fn::Transform': "
    "{Name: 'AWS::Include', Parameters: {Location: api/openapi.yaml}}}"
)
INLINE = (
    "DefinitionBody: {openapi: 3.0.1, info: {title: t, version: '1'}, paths: {}, "
    "components: {schemas: {It: {$ref: '../../shared/schemas.yaml#/Order'}}}}"
)
PLAIN = "# A comment\n" + definition("#/components/schemas/It")
FILES = {
    **SHARED,
    **api("file", definition(UP + "/Order")),
    **api("included", definition(UP + "/Order"), INCLUDE),
    **api("inline", "", INLINE),
    **api("plain", PLAIN),
    **api("pointer", definition(UP + "/a~1b/allOf/0")),
    **api("recursive", definition(UP + "/Node")),
    **api("swagger", definition(UP + "/Node", "swagger: '2.0'", "definitions: {It: %s}")),
    **api(
        "back",
        definition("list.yaml"),
        files={"api/list.yaml": "items: {$ref: 'openapi.yaml#/components/schemas/It'}\n"},
    ),
    **api("remote", definition("https://example.com/schemas.json#/Order")),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return built(tmp_path_factory.mktemp("openapi"), FILES)


def shipped(shop, name):
    properties = shop.properties(name, "Api")
    return properties.get("Body") or json.loads(shop.object(properties["BodyS3Location"]))


@pytest.mark.parametrize("name", ["file", "included", "inline"])
def test_references_are_relative_to_the_file_that_holds_them(shop, name):
    assert shipped(shop, name)["components"]["schemas"] == {"It": ORDER}


def test_a_definition_that_needs_no_other_file_ships_as_it_is(shop):
    assert shop.object(shop.properties("plain", "Api")["BodyS3Location"]).decode() == PLAIN


def test_a_pointer_may_escape_a_slash_and_index_a_list(shop):
    assert shipped(shop, "pointer")["components"]["schemas"] == {"It": {"type": "integer"}}


@pytest.mark.parametrize(
    ("name", "section"), [("recursive", "components/schemas"), ("swagger", "definitions")]
)
def test_a_schema_that_contains_itself_becomes_a_model(shop, name, section):
    schemas = shipped(shop, name)
    for key in section.split("/"):
        schemas = schemas[key]
    [model] = schemas.keys() - {"It"}
    assert model.isalnum()
    assert schemas["It"] == {"$ref": f"#/{section}/{model}"}
    assert schemas[model] == {"type": "object", "properties": {"next": schemas["It"]}}


def test_a_reference_back_to_the_definition_becomes_local(shop):
    expected = {"items": {"$ref": "#/components/schemas/It"}}
    assert shipped(shop, "back")["components"]["schemas"] == {"It": expected}


def test_a_url_is_warned_of(shop):
    [warning] = [each for each in shop.warnings if "does not fetch" in each.message]
    assert str(warning.where) == "services/remote/api/openapi.yaml:4"


def test_an_edit_to_a_referenced_file_deploys_the_api_again(tmp_path):
    files = SHARED | api("file", definition(UP + "/Order"))
    before = built(tmp_path, files).resources("file").keys()
    after = built(tmp_path, {"shared/nested/the error.json": "{}"}).resources("file").keys()
    assert [name[:13] for name in after - before] == ["ApiDeployment"]


def test_a_bad_reference_is_refused_at_its_line(tmp_path):
    doubling = "".join(
        f"S{i}: {{allOf: [{{$ref: '#/S{i + 1}'}}, {{$ref: '#/S{i + 1}'}}]}}\n" for i in range(12)
    )
    last = f"S12: {{enum: {list(range(200))}}}\n"
    files = {
        **SHARED,
        **api("a", definition("gone.yaml")),
        **api("b", definition(UP + "/Oder"), INCLUDE),
        **api("c", definition("../../../../outside.yaml")),
        **api("d", definition("loop.yaml"), files={"api/loop.yaml": "$ref: loop.yaml\n"}),
        **api("e", definition("big.yaml#/S0"), files={"api/big.yaml": doubling + last}),
    }
    errors = {str(each.where): each.message for each in refused(tmp_path, files).errors}
    expected = {
        "services/a/api/openapi.yaml:4": "no such file",
        "services/b/api/openapi.yaml:4": "#/Oder in shared/schemas.yaml",
        "services/c/api/openapi.yaml:4": "outside the monorepo",
        "services/d/api/openapi.yaml:4": "leads back to itself",
        "services/e/api/openapi.yaml:1": "over 300,000 values",
    }
    assert errors.keys() == expected.keys()
    assert all(words in errors[where] for where, words in expected.items())
