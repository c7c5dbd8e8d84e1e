"""Lists the resource properties that may name a local path, and the form of their S3 location."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from tenantry.template.intrinsics import dig, mapping
from tenantry.template.reader import KeyPath

SAM_FUNCTION = "AWS::Serverless::Function"
FUNCTION = "AWS::Lambda::Function"
SAM_LAYER = "AWS::Serverless::LayerVersion"
LAYER = "AWS::Lambda::LayerVersion"
SAM_STACK = "AWS::Serverless::Application"
STACK = "AWS::CloudFormation::Stack"

KEY_PLACEHOLDER = "tenantry-asset-key"


class Content(Enum):
    FUNCTION = auto()
    LAYER = auto()
    ARCHIVE = auto()  # zipped as it is
    FILE = auto()
    ASSET = auto()  # a file of a CDK app's, which one of the app's own roles reads in the tenant
    TEMPLATE = auto()


@dataclass(frozen=True)
class PathProperty:
    name: str  # with dots between levels; * is any key
    content: Content
    fields: tuple[str, str] | None = None  # of the bucket and the key; None: an s3:// URL


@dataclass(frozen=True)
class Artifact:
    """A local path that a template names."""

    key_path: KeyPath
    prop: PathProperty
    path: Path
    is_cdk_asset: bool = False  # its key replaces the next KEY_PLACEHOLDER at `key_path`
    excluded: frozenset[Path] = frozenset()  # the files that a CDK asset leaves out

    @property
    def resource(self) -> str:
        return str(self.key_path[1])


_BUCKET_KEY = ("Bucket", "Key")
_S3_BUCKET_KEY = ("S3Bucket", "S3Key")
_RESOLVER = tuple(
    PathProperty(f"{part}S3Location", Content.FILE)
    for part in ("RequestMappingTemplate", "ResponseMappingTemplate", "Code")
)

PATH_PROPERTIES: dict[str, tuple[PathProperty, ...]] = {
    SAM_FUNCTION: (PathProperty("CodeUri", Content.FUNCTION, _BUCKET_KEY),),
    FUNCTION: (PathProperty("Code", Content.FUNCTION, _S3_BUCKET_KEY),),
    SAM_LAYER: (PathProperty("ContentUri", Content.LAYER, _BUCKET_KEY),),
    LAYER: (PathProperty("Content", Content.LAYER, _S3_BUCKET_KEY),),
    SAM_STACK: (PathProperty("Location", Content.TEMPLATE),),
    STACK: (PathProperty("TemplateURL", Content.TEMPLATE),),
    "AWS::Serverless::Api": (PathProperty("DefinitionUri", Content.FILE, _BUCKET_KEY),),
    "AWS::Serverless::HttpApi": (PathProperty("DefinitionUri", Content.FILE, _BUCKET_KEY),),
    "AWS::Serverless::StateMachine": (PathProperty("DefinitionUri", Content.FILE, _BUCKET_KEY),),
    "AWS::Serverless::GraphQLApi": (
        PathProperty("SchemaUri", Content.FILE),
        PathProperty("Functions.*.CodeUri", Content.FILE),
        PathProperty("Resolvers.*.*.CodeUri", Content.FILE),
    ),
    "AWS::ApiGateway::RestApi": (PathProperty("BodyS3Location", Content.FILE, _BUCKET_KEY),),
    "AWS::ApiGatewayV2::Api": (PathProperty("BodyS3Location", Content.FILE, _BUCKET_KEY),),
    "AWS::AppSync::GraphQLSchema": (PathProperty("DefinitionS3Location", Content.FILE),),
    "AWS::AppSync::Resolver": _RESOLVER,
    "AWS::AppSync::FunctionConfiguration": _RESOLVER,
    "AWS::StepFunctions::StateMachine": (
        PathProperty("DefinitionS3Location", Content.FILE, _BUCKET_KEY),
    ),
    "AWS::ElasticBeanstalk::ApplicationVersion": (
        PathProperty("SourceBundle", Content.ARCHIVE, _S3_BUCKET_KEY),
    ),
    "AWS::CodeCommit::Repository": (PathProperty("Code.S3", Content.ARCHIVE, _BUCKET_KEY),),
    "AWS::CloudFormation::ModuleVersion": (PathProperty("ModulePackage", Content.ARCHIVE),),
    "AWS::CloudFormation::ResourceVersion": (
        PathProperty("SchemaHandlerPackage", Content.ARCHIVE),
    ),
    "AWS::Glue::Job": (PathProperty("Command.ScriptLocation", Content.FILE),),
}


def path_properties(body: dict[str, Any]) -> Iterator[tuple[KeyPath, PathProperty, Any]]:
    """Yields each such property that the template sets, with its key path and value."""
    for name, resource in body["Resources"].items():
        for prop in PATH_PROPERTIES.get(resource["Type"], ()):
            key_paths: list[KeyPath] = [("Resources", name, "Properties")]
            for step in prop.name.split("."):
                key_paths = [
                    (*key_path, key)
                    for key_path in key_paths
                    for key in mapping(body, *key_path)
                    if step in (key, "*")
                ]
            yield from ((key_path, prop, dig(body, *key_path)) for key_path in key_paths)
