"""One monorepo with several fleets, each on a simulated AWS in a home region of its own."""

import io
import shutil
import zipfile
from types import SimpleNamespace

from tenantry.aws.session import Aws
from tenantry.emulator.simulation import Simulation
from tenantry.workflows import recovery
from tenantry.workflows.apply import roll_out
from tenantry.workflows.context import Checkout
from tenantry.workflows.plan import plan_release

from tests.build.support import function, sam, service, wheel
from tests.support import write

HOUR = 3600
REGIONS = {"shop": "eu-central-1", "staging": "us-east-1", "dev": "eu-west-1"}
TEMPLATE = sam(
    function(AutoPublishAlias="live", Environment="{Variables: {HI: !Ref Greeting}}"),
    "Parameters:\n  Greeting: {Type: String}\n",
)


def fleet_file(name, more="", greeting="hello"):
    return {
        f"pipeline/{name}.yaml": f"""\
name: {name}
account: "111111111111"
regions: [{REGIONS[name]}]
tenants: tenants/{name}
parameters:
  Greeting: {{default: {greeting}}}
rollout: {{max_concurrent: 100%, max_change_sets: 0}}
{more}
"""
    }


def promotion(source="staging", soak="2h"):
    return f"promotion: {{from: pipeline/{source}.yaml, soak: {soak}}}"


def tenant(fleet, number, more=""):
    account = f"20000000{list(REGIONS).index(fleet)}00{number}"
    return {f"tenants/{fleet}/t{number}.yaml": f'account: "{account}"\nadopt: false\n{more}'}


def code(version):
    return {"services/app/src/app.py": f"def handle(event, context):\n    return {version}\n"}


def unpinned(index):
    """Requirements that take the newest `lib` from a folder outside the monorepo."""
    return f"--no-index\n--find-links {(index / 'wheels').as_uri()}\nlib\n"


def lib_version(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read("lib/__init__.py").decode().split("'")[1]


class Monorepo:
    """Shop promotes from staging. No fleet has a release yet."""

    def __init__(self, folder):
        self.root, self.index = folder / "repo", folder / "index"
        files = service("app", TEMPLATE, files={"src/requirements.txt": unpinned(self.index)})
        files |= code(1) | fleet_file("shop", promotion()) | fleet_file("staging")
        files |= fleet_file("dev") | tenant("dev", 1) | tenant("shop", 1)
        self.write(files | tenant("staging", 1) | tenant("staging", 2))
        write(self.index, wheel("lib", "1.0"))
        self.sims = {name: Simulation(self._files(name).fleet.names) for name in REGIONS}

    def write(self, files):
        write(self.root, files)

    def publish(self, version):
        """Gives the dependency a new version, which the next build sees with its cold cache."""
        write(self.index, wheel("lib", version))
        for folder in ("objects", "releases"):
            shutil.rmtree(self.root / ".tenantry/cache" / folder)

    def _files(self, name):
        return Checkout(self.root, self.root / f"pipeline/{name}.yaml")

    def checkout(self, name):
        def client(service, region_name, **options):
            [sim] = (each for fleet, each in self.sims.items() if REGIONS[fleet] == region_name)
            return sim.session.client(service, region_name, **options)

        self.wait(0)
        checkout, sim = self._files(name), self.sims[name]
        checkout.aws = Aws(sim.names, SimpleNamespace(client=client), sim.clock, workers=1)
        return checkout

    @property
    def now(self):
        return max(sim.clock.now() for sim in self.sims.values())

    def wait(self, seconds):
        until = self.now + seconds
        for sim in self.sims.values():
            sim.clock.sleep(until - sim.clock.now())

    def plan(self, name="shop"):
        return plan_release(self.checkout(name))

    def apply(self, name, plan=None, **approval):
        return roll_out(self.checkout(name), plan or self.plan(name), **approval)

    def roll_back(self, name):
        return self.apply(name, recovery.plan_rollback(self.checkout(name)))

    def prove(self, files=None):
        """Rolls the files out in staging, and lets them soak."""
        self.write(files or {})
        assert self.apply("staging").outcome == "complete"
        self.wait(2 * HOUR)

    def zip(self, name):
        """The one zip of the fleet's release, from its own bucket."""
        checkout = self.checkout(name)
        [key] = checkout.store.release(checkout.ledger.head().proven).assets
        return checkout.store.regional(REGIONS[name]).get(key)
