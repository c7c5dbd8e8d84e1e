"""Draws a random history: a fleet, and the steps that `Player` plays on it, as plain JSON."""

import json
import re
from random import Random

from tenantry.emulator.simulation import Switches

from tests.histories.commits import PLACES, TABLES
from tests.histories.live_tenants import NAMES

EFFECTS = ("breaks", "alarms", "alarms", "unhealthy")
ACCOUNT_FAULTS = (
    *("suspended", "missing_role", "inoperable", "rollback_failed", "undeletable"),
    *("unreadable", "stale_results", "stale_results"),
)
OPERATIONS = (
    *("UpdateStackSet", "UpdateStackSet", "UpdateStackInstances", "UpdateStackInstances"),
    *("CreateStackInstances", "DeleteStackInstances", "ImportStacksToStackSet", "Invoke"),
)
# A history has only some kinds of trouble, so that no kind always hides behind another.
THEMES = {"faults": 0.7, "kills": 0.5, "people": 0.4, "console": 0.35, "ledger": 0.25}
NEED_IMPORT = ("inoperable", "undeletable", "failed_rollback_is_inoperable", "console_detach")


def generate(seed):
    generator, moves = Generator(seed), Generator(f"moves {seed}")
    history, fixes = generator.history(), Generator(f"hot fixes {seed}")
    if fixes.chance(0.3):
        history = fixes.with_hot_fixes(history, generator.themes)
    if (windows := Generator(f"windows {seed}")).chance(0.3):
        history = windows.with_windows(history, generator)
    if moves.chance(0.25):
        return moves.with_moves(history)
    adopts = moves.chance(0.3) and not generator.secret
    return generator.with_adoption(history) if adopts else history


class Generator(Random):
    def history(self):
        self.themes = {theme for theme, share in THEMES.items() if self.chance(share)}
        self.size, self.serial = self.choice([1, 2, 2, 3, 3, 4, 5]), 1
        # Half of the histories dwell on values, and on the tables that hang on them.
        self.about_values = self.chance(0.5)
        self.secret = self.choice("XXYZ") if self.chance(0.15) else None
        setup = self.setup()
        return {"setup": setup, "steps": [s for _ in range(self.randint(2, 5)) for s in self.day()]}

    def with_hot_fixes(self, history, themes):
        """Supersedes or expedites some applies, or what they leave open, and pushes a fix."""
        steps, self.themes = [], set()
        for number, step in enumerate(history["steps"], 500):
            if step[0] != "apply" or self.chance(0.4):
                steps.append(step)
                continue
            when = self.choice([["write", self.randint(5, 30)], ["DescribeAlarms", 1]])
            during = [[*when, [self.choice(["ask_to_supersede", "ask_to_supersede", "expedite"])]]]
            if "kills" in themes and self.chance(0.5):
                during.append(["write", self.randint(5, 45), self.interruption("kills")])
            steps += [["code", number], [*step[:2], [*step[2], *during]], ["supersede"]]
            if self.chance(0.8):
                steps.append(["code", number + 1000])
                if "faults" in themes and self.chance(0.4):
                    steps.append(["bad_code", self.choice(EFFECTS), self.choice([None, "t1"])])
                steps.append(["apply", self.options(), []])
        return history | {"steps": steps}

    def with_windows(self, history, base):
        """Sets windows and freezes ahead of some applies, and lets AWS wake what is parked."""
        steps, self.themes = [], base.themes
        self.size, self.parameters, self.secret = base.size, base.parameters, base.secret
        for step in history["steps"]:
            while step[0] == "apply" and self.chance(0.55):
                steps.append(self.calendar_edit())
            steps.append(step)
            while step[0] in ("apply", "apply_saved", "retry", "save_plan") and self.chance(0.45):
                wake = ["wake", self.choice([0.1, 2, 30]), self.during()]
                steps.append(self.one_of((6, wake), (1, ["resume"]), (1, ["lose_wake_up"])))
        waves = "confirmed" if self.chance(0.25) else history["setup"]["waves"]
        return {"setup": history["setup"] | {"waves": waves}, "steps": steps}

    def calendar_edit(self):
        # Times are minutes from now. With -12 a window of 15 is about to stop starting tenants.
        opens = self.choice([-12, -12, -1, 20, 300])
        return self.one_of(
            (3, ["window", None, opens]),
            (6, ["window", self.tenant(), opens]),
            (2, ["window", self.tenant_or_all(), None]),
            (2, ["freeze", self.choice([-5, 3, 15]), self.choice([30, 2000])]),
            (1, ["lift_freezes"]),
        )

    def with_moves(self, history):
        """Gives the fleet one more table, and renames or moves it ahead of some applies."""
        steps = []
        for step in history["steps"]:
            if step[0] == "apply" and self.chance(0.6):
                steps.append(["move", self.choice(PLACES)])
                if self.chance(0.15):
                    steps.append(["account_fault", "refactors_refused", f"t{self.randrange(3)}"])
                if self.chance(0.4):
                    when = [
                        self.choice(["ExecuteChangeSet", "ExecuteStackRefactor"]),
                        self.randint(1, 4),
                    ]
                    step = [*step[:2], [*step[2], [*when, self.interruption("kills")]]]
            steps.append(step)
        return {"setup": history["setup"] | {"place": PLACES[0]}, "steps": steps}

    def with_adoption(self, history):
        """Adds tenants that run plain stacks, turns some steps on them, and adopts them."""
        live, steps = NAMES[: self.randint(1, len(NAMES))], []
        for step in history["steps"]:
            if step[0] not in ("onboard", "regions") and self.chance(0.4):
                step = json.loads(re.sub(r'"t\d"', f'"{self.choice(live)}"', json.dumps(step)))
            steps.append(step)
            while step[0] == "apply" and self.chance(0.45):
                if self.chance(0.15):
                    steps.append(["account_fault", "refactors_refused", self.choice(live)])
                during = self.during()
                if self.chance(0.4):
                    call = self.choice(["ExecuteChangeSet", "ExecuteStackRefactor", "write"])
                    number = self.randint(1, 60 if call == "write" else 3)
                    during.append([call, number, self.interruption("kills")])
                steps.append(["adopt", self.choice([None, *live]), self.options(), during])
        values = [self.values(self.parameters) for _ in live]
        return {"setup": history["setup"] | {"live": values}, "steps": steps}

    def possible(self, names):
        """Leaves out what needs an import, which AWS refuses for a stack with a NoEcho value."""
        return [name for name in names if not (self.secret and name in NEED_IMPORT)]

    def chance(self, share):
        return self.random() < share

    def one_of(self, *choices):
        """Takes pairs of a weight and a value."""
        return self.choices([value for _, value in choices], [weight for weight, _ in choices])[0]

    def tenant(self):
        return f"t{self.randrange(self.size + self.chance(0.2))}"

    def tenant_or_all(self):
        return self.tenant() if self.chance(0.6) else None

    def name(self):
        return self.choice("XXXYYZ")

    def letter(self):
        return self.choice("aabc")

    def declaration(self):
        allowed = "abc" if self.about_values else self.choice(["abc", "abc", "ab", "bc", "ac", "c"])
        return [None if self.chance(0.1) else self.choice(allowed), allowed]

    def values(self, parameters):
        return {
            name: self.choice(allowed)
            for name, default, allowed in parameters
            if default is None or self.chance(0.35)
        }

    def setup(self):
        share = 0.9 if self.about_values else 0.6
        self.parameters = [[name, *self.declaration()] for name in "XYZ" if self.chance(share)]
        flipped = self.choice([0, 0, 0.12, 0.5])
        return {
            "parameters": self.parameters,
            "tables": [name for name in TABLES if self.chance(0.5)],
            "tenants": [self.values(self.parameters) for _ in range(self.size)],
            "waves": self.choice(["none", "canary", "canary", "two"]),
            "seconds": self.one_of((16, 0.1), (3, 2), (1, 100)),
            "concurrent": self.choice([25, 50, 100]),
            "tolerance": self.choice([0, 0, 34, 50]),
            "regions": self.choice(["sequential", "parallel"]),
            "mode": self.choice(["soft", "soft", "strict"]),
            "switches": [name for name in self.possible(Switches.names()) if self.chance(flipped)],
            "secret": self.secret,
        }

    def day(self):
        """Some edits, perhaps some trouble, an apply, and perhaps some recovery."""
        if "ledger" in self.themes and self.chance(0.3):
            yield ["back_up_ledger"]
        if "faults" in self.themes and self.chance(0.4):
            yield ["heal"]
        for _ in range(self.choice([0, 1, 1, 2, 2, 3])):
            yield (edit := self.edit())
            if edit[0] == "value" and edit[3] and "faults" in self.themes and self.chance(0.35):
                yield ["bad_value", self.choice(EFFECTS), *edit[1:]]
        if "faults" in self.themes and self.chance(0.5):
            yield self.fault()
        if saves := self.chance(0.1):
            yield ["save_plan"]
        if "console" in self.themes and self.chance(0.4):
            yield self.console_edit()
        if not saves or self.chance(0.6):
            yield ["apply_saved" if saves else "apply", self.options(), self.during()]
        if "ledger" in self.themes and self.chance(0.4):
            yield self.one_of((2, ["restore_ledger"]), (1, ["lose_ledger"]))
            if self.chance(0.6):
                yield ["rebuild_ledger", self.during()]
        while self.chance(0.35):
            yield self.command()

    def edit(self):
        self.serial += 1
        rare = 0.4 if self.about_values else 1
        return self.one_of(
            (6, ["code", self.serial]),
            (2 * rare, ["table", self.choice(list(TABLES))]),
            (3 * rare, ["parameter", self.name(), *self.declaration()]),
            (1.2 * rare, ["parameter", self.name()]),
            (1 * rare, ["tag", self.choice([None, "red", "blue"])]),
            (2 * rare, ["migration", f"{self.serial:03d}", self.chance(0.3)]),
            (2.5, ["revert", self.choice([1, 1, 2])]),
            (6 / rare, ["value", self.tenant_or_all(), self.name(), self.letter()]),
            (2, ["value", self.tenant_or_all(), self.name(), None]),
            (1.5, ["onboard", f"t{self.size}", self.values(self.parameters)]),
            (3, ["state", self.tenant(), self.choice(["held", "active", "active", "retired"])]),
            (1.2, ["regions", self.tenant(), self.choice(["h", "ha", "ha", "a"])]),
            (0.3, ["clear_acknowledgements"]),
        )

    def fault(self):
        effect = self.choice(EFFECTS)
        return self.one_of(
            (6, ["bad_code", effect, self.tenant_or_all(), self.chance(0.2)]),
            (1, ["bad_value", effect, self.tenant_or_all(), self.name(), self.letter()]),
            (1, ["bad_tenant", effect, self.tenant()]),
            (1, ["bad_migration", self.tenant_or_all()]),
            (6, ["account_fault", self.choice(self.possible(ACCOUNT_FAULTS)), self.tenant()]),
            (0.7, ["random_fault", "flaky", self.choice([0.3, 1])]),
            (0.3, ["random_fault", "throttle", 0.2]),
        )

    def console_edit(self):
        return self.one_of(
            (5, ["console_override", self.tenant(), self.name(), self.letter()]),
            (2, ["console_update", self.tenant()]),
            (2 * len(self.possible(["console_detach"])), ["console_detach", self.tenant()]),
            (2, ["console_set_value", self.tenant_or_all(), self.name(), self.letter()]),
            (1, ["console_set_tag", self.tenant_or_all(), "console"]),
        )

    def options(self):
        shares = {"acknowledge": 0.75, "delete": 0.3, "expedite": 0.05, "pipeline": 0.4}
        return [option for option, share in shares.items() if self.chance(share)]

    def command(self):
        return self.one_of(
            (3, ["retry", self.tenant_or_all(), self.options(), self.during()]),
            (3, ["repair", self.choice([None, self.tenant()]), self.options(), self.during()]),
            (3, ["rollback", self.options(), self.during()]),
            (2, ["abort", self.chance(0.3), self.during()]),
            (1, ["migrate", [], self.during()]),
            (1, ["apply_saved", self.options(), self.during()]),
            (1, ["allow_release"]),
            (1, ["prune", self.during()]),
            (0.3, ["rebuild_ledger", self.during()]),
            (2 * ("ledger" in self.themes), ["assume", self.chance(0.5)]),
            (1 * ("console" in self.themes), ["console_retry_fan_out"]),
            (1, ["wait", 1000]),
            (2, ["heal"]),
        )

    def during(self):
        interruptions = []
        while self.themes and self.chance(0.4):
            theme = self.choice(sorted(self.themes))
            when = self.one_of(
                (2, ["any", self.randint(1, 200)]),
                (3, ["write", self.randint(1, 40)]),
                (3, [self.choice(OPERATIONS), self.choice([1, 1, 2, 3])]),
                (5 if theme == "console" else 1, ["DescribeAlarms", self.randint(1, 4)]),  # a bake
            )
            interruptions.append([*when, self.interruption(theme)])
        return interruptions

    def interruption(self, theme):
        match theme:
            case "kills":
                return [self.choice(["kill_before", "kill_after", "kill_after", "lose_reply"])]
            case "people":
                abort, pause = ["ask_to_abort", self.chance(0.4)], ["pause", self.choice([1, 10])]
                return self.one_of((3, abort), (2, pause), (1, ["console_stop"]))
            case "faults":
                return self.one_of((3, self.fault()), (1, ["heal"]))
            case "console":
                return self.console_edit()
        return ["back_up_ledger"]
