"""Checks that every name in a service.yaml exists, and that every parameter gets a value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tenantry.build.sources.constraints import refusal
from tenantry.build.sources.services import Service, SharedLayer
from tenantry.errors import Findings, Location
from tenantry.model.settings import Fleet, Wire
from tenantry.template.artifacts import Content
from tenantry.template.declarations import SSM_TYPE
from tenantry.template.intrinsics import VARIABLE, Unknown, dig, is_known, mapping, references
from tenantry.template.nesting import SourceStack
from tenantry.words import suggest


def always_deployed_with(fleet: Fleet, consumer: Service, producer: Service) -> bool:
    """Returns whether every tenant that has the consumer has the producer too."""
    for name, wanted in producer.settings.enabled_when.items():
        allowed = fleet.parameters[name].allowed if name in fleet.parameters else ()
        possible = consumer.settings.enabled_when.get(name) or allowed
        if not possible or not set(possible) <= set(wanted):
            return False
    return True


def check_logical_ids(
    fleet: Fleet | None,
    services: Sequence[Service],
    layers: Collection[SharedLayer],
    findings: Findings,
) -> None:
    owners = {name: f"the parameter {name}" for name in (fleet.parameters if fleet else ())}
    named = [(s.logical_id, f"services/{s.folder.name}", s.settings.at("id")) for s in services]
    named += [(layer.logical_id, layer.where.file, layer.where) for layer in layers]
    for logical_id, owner, where in named:
        if logical_id in owners:
            findings.error(
                where,
                f"{owner} and {owners[logical_id]} would both be called {logical_id}.",
                "Rename the newer one. A service takes its name from `id:` in service.yaml.",
            )
        owners.setdefault(logical_id, owner)


@dataclass(frozen=True)
class Wiring:
    fleet: Fleet | None  # None if it could not be read, which skips the checks that need it
    services: Mapping[str, Service]
    unread: Collection[str]
    layers: Mapping[str, SharedLayer]
    findings: Findings

    def check(self, service: Service) -> None:
        settings = service.settings
        # The values may be in a part of service.yaml that could not be read.
        has_errors = any(each.where.file == settings.file for each in self.findings.errors)
        if self.fleet and (settings.parameters or not has_errors):
            self._check_missing_values(self.fleet, service)
        for index, name in enumerate(settings.layers):
            self._check_layer(name, settings.at(f"layers.{index}"))
        for index, name in enumerate(settings.after):
            self._service(name, settings.at(f"after.{index}"))
        for name, wire in settings.parameters.items():
            self._check_wire(service, name, wire)
        self._check_functions(service)
        for stack in service.stack.with_nested():
            self._check_fixed_values(service, stack)
            if self.fleet:
                self._check_secrets(self.fleet, stack)
        if self.fleet:
            self._check_enabled_when(self.fleet, service)

    def _exists(self, name: str, known: Collection[str], what: str, where: Location) -> bool:
        if name not in known:
            fix = suggest(name, known, "" if known else "Add it, or remove this entry.")
            self.findings.error(where, f"{what} {name}.", fix)
        return name in known

    def _check_layer(self, name: str, where: Location) -> None:
        self._exists(name, self.layers, "There is no shared layer called", where)

    def _service(self, name: str, where: Location) -> Service | None:
        self._exists(name, [*self.services, *self.unread], "There is no service called", where)
        return self.services.get(name)

    def _check_wire(self, service: Service, name: str, wire: Wire) -> None:
        what = f"{service.stack.template.file} has no parameter"
        self._exists(name, service.stack.parameters, what, wire.where)
        if wire.kind == "layer":
            self._check_layer(wire.target, wire.where)
        if wire.kind == "sub" and self.fleet:
            what = f"{self.fleet.file} has no parameter"
            for variable in VARIABLE.findall(wire.target):
                if not variable.startswith("AWS::"):
                    self._exists(variable, self.fleet.parameters, what, wire.where)
        if wire.kind != "output":
            return
        owner, _, output = wire.target.rpartition(".")
        producer = self._service(owner, wire.where)
        if producer is None:
            return
        outputs = mapping(producer.stack.template.body, "Outputs")
        self._exists(output, outputs, f"{owner} has no output", wire.where)
        if self.fleet and not always_deployed_with(self.fleet, service, producer):
            self.findings.error(
                wire.where,
                f"{service.id} takes an output of {owner}, which some of its tenants do not have.",
                f"Give {service.id} the same `enabled_when` as {owner}.",
            )
        if condition := dig(outputs, output, "Condition"):
            self.findings.warn(
                wire.where,
                f"{wire.target} exists only where {condition} holds. Other tenants would fail.",
                "Give the output a value for every tenant, with Fn::If.",
            )

    def _check_functions(self, service: Service) -> None:
        settings = service.settings
        called = {f"migrations.{i}.function": m.function for i, m in enumerate(settings.migrations)}
        called |= {"health.function": settings.health} if settings.health else {}
        for path, name in called.items():
            what = f"{service.stack.template.file} has no function"
            self._exists(name, service.stack.functions, what, settings.at(path))
        buildable = [
            artifact.resource
            for stack in service.stack.with_nested()
            for artifact in stack.artifacts
            if artifact.prop.content in (Content.FUNCTION, Content.LAYER)
            and not (artifact.is_cdk_asset and artifact.path.is_file())  # CDK has built it
        ]
        for name, command in settings.build.items():
            what = f"{service.id} has no function or layer with local code called"
            self._exists(name, buildable, what, command.where)

    def _check_enabled_when(self, fleet: Fleet, service: Service) -> None:
        for name, values in service.settings.enabled_when.items():
            where = service.settings.at(f"enabled_when.{name}")
            if not self._exists(name, fleet.parameters, f"{fleet.file} has no parameter", where):
                continue
            parameter = fleet.parameters[name]
            if parameter.is_list or parameter.no_echo:
                message = f"{name} is a list or a secret, which a condition cannot compare."
                self.findings.error(where, message, "Add a plain parameter for this.")
                continue
            for value in values:
                if violation := refusal(parameter, value, self.findings):
                    message = f"No tenant can have this {name}: {violation}."
                    self.findings.error(
                        where, message, suggest(value, parameter.allowed, "Correct it.")
                    )

    def _check_missing_values(self, fleet: Fleet, service: Service) -> None:
        for name, parameter in service.stack.parameters.items():
            # An entry that could not be read has been reported already.
            is_wired = f"parameters.{name}" in service.settings.lines
            if parameter.default is None and not is_wired and name not in fleet.parameters:
                self.findings.error(
                    service.stack.template.at("Parameters", name),
                    f"Nothing gives {name} a value.",
                    f"Add it to `parameters` in {fleet.file} or {service.settings.file}, "
                    "or give it a Default.",
                )

    def _check_fixed_values(self, service: Service, stack: SourceStack) -> None:
        for name, parameter in stack.parameters.items():
            value = stack.scope.values[name]
            wire = service.settings.parameters.get(name) if stack is service.stack else None
            where = wire.where if wire else stack.template.at("Parameters", name)
            if not is_known(value) or "{{resolve:" in value or parameter.type.startswith(SSM_TYPE):
                continue
            if violation := refusal(parameter, value, self.findings):
                message = f"The value given to {name} is not valid: {violation}."
                self.findings.error(where, message, "Change the value or the constraint.")
            elif wire and value and parameter.no_echo:
                self.findings.error(
                    where,
                    f"{name} is NoEcho, and every tenant's template would show this text.",
                    'Write "{{resolve:secretsmanager:NAME}}", to read it in each tenant.',
                )

    def _check_secrets(self, fleet: Fleet, stack: SourceStack) -> None:
        secrets = {
            name: source
            for name, value in stack.scope.values.items()
            for source in Unknown.FLEET.within(value)
            if fleet.parameters[source].no_echo
        }
        for name, source in secrets.items():
            if not stack.parameters[name].no_echo:
                self.findings.error(
                    stack.template.at("Parameters", name),
                    f"{name} receives the secret {source}, and would show it in the console.",
                    "Add `NoEcho: true` to it.",
                )
        for output, entry in mapping(stack.template.body, "Outputs").items():
            for name in secrets.keys() & {name for name, _ in references(entry)}:
                self.findings.error(
                    stack.template.at("Outputs", output),
                    f"{output} would show the secret {secrets[name]}: outputs are never masked.",
                    "Remove the output. Each service can take the fleet's parameter itself.",
                )
