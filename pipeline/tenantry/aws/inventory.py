"""Reads a tenant's resources, outputs and endpoints, by service and logical id."""

from collections.abc import Iterable, Iterator, Mapping

from tenantry.aws.tenant_stacks import TenantStacks
from tenantry.errors import UsageError
from tenantry.model.deployed import DeployedResource, Endpoint, Output, ResourcePath
from tenantry.model.release import NESTED_STACK

FUNCTION = "AWS::Lambda::Function"


class Inventory:
    def __init__(self, stacks: TenantStacks, services: Mapping[str, str]) -> None:
        """`services` has each service's id by the logical id of its stack."""
        self._stacks = stacks
        self._services = services

    def resources(self) -> list[DeployedResource]:
        return list(self._below(self._stacks.stack_id, ()))

    def function(self, name: str) -> DeployedResource:
        """Finds SERVICE.FUNCTION. The nested stacks on the way to it may be left out."""
        service, _, wanted = name.partition(".")
        found = self._service_stacks()
        if service not in found:
            raise _unknown(f'The tenant has no service "{service}".', found)
        stack, stack_id = found[service]
        functions = [each for each in self._below(stack_id, (stack,)) if each.type == FUNCTION]
        by_id = {each.logical_id: each for each in functions}
        function = ({each.path[-1]: each for each in functions} | by_id).get(wanted)
        if function is None:
            raise _unknown(f'{service} has no function "{wanted}".', by_id)
        return function

    def outputs(self) -> list[Output]:
        api = self._stacks.api("cloudformation")
        return [
            Output(service, each["OutputKey"], each["OutputValue"])
            for service, (_, stack_id) in sorted(self._service_stacks().items())
            for stack in api.call("describe_stacks", StackName=stack_id)["Stacks"]
            for each in stack.get("Outputs", ())
        ]

    def endpoints(self, resources: Iterable[DeployedResource]) -> list[Endpoint]:
        """Returns the address of each function URL and of each stage of an API."""
        return [Endpoint(each.name, url) for each in resources for url in self._urls(each)]

    def _urls(self, resource: DeployedResource) -> list[str]:
        api, found = self._stacks.api, resource.physical_id
        match resource.type:
            case "AWS::Lambda::Url":
                reply = api("lambda").call("get_function_url_config", FunctionName=found)
                return [reply["FunctionUrl"]]
            case "AWS::ApiGatewayV2::Api":
                base = api("apigatewayv2").call("get_api", ApiId=found)["ApiEndpoint"]
                stages = api("apigatewayv2").items("get_stages", "Items", ApiId=found)
                return [f"{base}/{each['StageName']}".removesuffix("$default") for each in stages]
            case "AWS::ApiGateway::RestApi":
                region = self._stacks.key.region
                suffix = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
                base = f"https://{found}.execute-api.{region}.{suffix}"
                stages = api("apigateway").items("get_stages", "item", restApiId=found)
                return [f"{base}/{each['stageName']}" for each in stages]
        return []

    def _service_stacks(self) -> dict[str, tuple[str, str]]:
        """Returns the logical and the physical id of each deployed service's stack."""
        stacks = self._stacks.service_stacks
        return {self._services[s]: (s, stacks[s]) for s in stacks if s in self._services}

    def _below(self, stack_id: str, above: ResourcePath) -> Iterator[DeployedResource]:
        for each in self._stacks.resources(stack_id):
            path = (*above, each.logical_id)
            if each.type == NESTED_STACK:
                yield from self._below(each.physical_id, path)
            else:
                yield DeployedResource(
                    path, self._services.get(path[0]), each.type, each.physical_id
                )


def _unknown(message: str, known: Iterable[str]) -> UsageError:
    listed = ", ".join(sorted(known)) or "none"
    return UsageError(message, f"Write SERVICE.FUNCTION. It has: {listed}.")
