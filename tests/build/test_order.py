"""A service is deployed after the one whose name it reads, also if a fleet parameter is in it."""

import pytest

from tests.build.support import FLEET, built, refused, service

FLEET_FILE = {
    "pipeline/fleet.yaml": FLEET
    + "  Env: {default: prod}\n  Stage: {}\n  BusPath: {default: /app/prod/bus}\n"
    + "  Zones: {type: CommaDelimitedList, default: [a, b]}\n  Token: {no_echo: true}\n"
}
WRITER = """\
    Parameters:
      Env: {Type: String}
    Resources:
      Bus:
        Type: AWS::SSM::Parameter
        Properties: {Name: !Sub "/app/${Env}/bus", Type: String, Value: x}
      Key:
        Type: AWS::SecretsManager::Secret
        Properties: {Name: !Sub "app/${Env}/key"}
    Outputs:
      Bus: {Value: !Ref Bus, Export: {Name: !Sub "${Env}-bus"}}
    """
BY_SSM = "{Type: 'AWS::SSM::Parameter::Value<String>'}"


def uses(value, parameter=None, declaration="{Type: String}"):
    declared = f"Parameters:\n  {parameter}: {declaration}\n" if parameter else ""
    topic = f"  T:\n    Type: AWS::SNS::Topic\n    Properties:\n      DisplayName: {value}\n"
    return f"{declared}Resources:\n{topic}"


def wired(wire, declaration=BY_SSM):
    return uses("!Ref In", "In", declaration), f"parameters:\n  In: {wire}\n"


SAME_NAME = {
    "sub": wired("{sub: '/app/${Env}/bus'}"),
    "name": wired("{sub: '/app/${Env}/bus'}", "{Type: 'AWS::SSM::Parameter::Name'}"),
    "resolved": wired("{sub: '{{resolve:ssm:/app/${Env}/bus}}'}", "{Type: String}"),
    "dynamic": [uses("!Sub '{{resolve:ssm:/app/${Env}/bus:1}}'", "Env")],
    "joined": [uses("!Join ['', ['{{resolve:ssm:/app/', !Ref Env, '/bus}}']]", "Env")],
    "secret": [uses("!Sub '{{resolve:secretsmanager:app/${Env}/key:SecretString:a}}'", "Env")],
}
SAME_WITH_SOME_VALUES = {
    "value": wired("{value: /app/prod/bus}"),
    "default": [uses("!Ref In", "In", BY_SSM[:-1] + ", Default: /app/dev/bus}")],
    "other": wired("{sub: '/app/${Stage}/bus'}"),
    "whole": [uses("!Ref BusPath", "BusPath", BY_SSM)],
    "imported": [uses("!ImportValue prod-bus")],
}
UNRELATED = {
    "misspelt": wired("{sub: '/app/${Env}/buss'}"),
    "public": wired("{value: /aws/service/global-infrastructure/regions}"),
    "listed": wired("{sub: '${Env}:${Zones}:${AWS::Region}'}", "{Type: String}"),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    files = FLEET_FILE | service("writer", WRITER)
    for name, parts in (SAME_NAME | SAME_WITH_SOME_VALUES | UNRELATED).items():
        files |= service(name, *parts)
    return built(tmp_path_factory.mktemp("order"), files)


def stack(shop, name):
    return shop.root["Resources"][f"{name.title()}Stack"]


def warnings(shop, name):
    own = (each for each in shop.warnings if each.where.file.startswith(f"services/{name}/"))
    return " ".join(each.message for each in own if "tenant" in each.message)


@pytest.mark.parametrize("name", SAME_NAME)
def test_the_reader_of_the_same_name_waits_for_the_writer(shop, name):
    assert stack(shop, name)["DependsOn"] == ["WriterStack"]
    assert not warnings(shop, name)


@pytest.mark.parametrize("name", SAME_WITH_SOME_VALUES)
def test_a_name_that_may_be_the_same_orders_too_and_is_warned_of(shop, name):
    assert stack(shop, name)["DependsOn"] == ["WriterStack"]
    assert "of writer only with some values" in warnings(shop, name)


def test_other_names_order_nothing(shop):
    assert not any("DependsOn" in stack(shop, name) for name in UNRELATED)
    assert "No service creates the SSM parameter /app/${Env}/buss" in warnings(shop, "misspelt")
    assert not warnings(shop, "public")


def test_sub_fills_in_fleet_parameters_and_joins_a_list(shop):
    assert stack(shop, "sub")["Properties"]["Parameters"] == {"In": {"Fn::Sub": "/app/${Env}/bus"}}
    zones = {"Zones": {"Fn::Join": [",", {"Ref": "Zones"}]}}
    passed = stack(shop, "listed")["Properties"]["Parameters"]
    assert passed == {"In": {"Fn::Sub": ["${Env}:${Zones}:${AWS::Region}", zones]}}


def test_a_possible_dependency_gives_way_to_a_stated_one(tmp_path):
    files = service("writer", WRITER, "after: [value]\n")
    shop = built(tmp_path, FLEET_FILE | files | service("value", *SAME_WITH_SOME_VALUES["value"]))
    assert stack(shop, "writer")["DependsOn"] == ["ValueStack"]
    assert "DependsOn" not in stack(shop, "value")


def test_what_sub_fills_in_is_checked_like_any_value_of_a_tenant(tmp_path):
    files = {
        **FLEET_FILE,
        "tenant_params/acme.yaml": 'account: "111111111111"\n'
        "parameters:\n  Stage: x\n  Token: '{{resolve:secretsmanager:t}}'\n  Env: production\n",
        **service("short", *wired("{sub: 'a-${Env}'}", "{Type: String, MaxLength: 8}")),
        **service("typo", *wired("{sub: '${Envv}'}", "{Type: String}")),
        **service("secret", *wired("{sub: 'Bearer ${Token}'}", "{Type: String}")),
    }
    errors = {str(each.where): each for each in refused(tmp_path, files).errors}
    assert "a-production" in errors.pop("tenant_params/acme.yaml:5").message
    assert "Env" in errors.pop("services/typo/service.yaml:2").fix
    assert "receives the secret Token" in errors.pop("services/secret/template.yaml:2").message
    assert not errors
