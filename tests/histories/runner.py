"""Runs a history to its end, brings the fleet back, and shrinks a history that fails."""

import json
import re
from collections import Counter
from dataclasses import dataclass

from tests.histories.model import Violation
from tests.histories.player import Player

MAX_ROUNDS = 10
SIMPLEST = {
    "switches": [],
    "waves": "none",
    "seconds": 0.1,
    "concurrent": 100,
    "tolerance": 0,
    "regions": "sequential",
    "mode": "soft",
    "secret": None,
}


@dataclass(frozen=True)
class Played:
    violation: Violation | None
    outcomes: Counter


def run(history, ignored=(), say=lambda text: None):
    """Plays until the first violation whose kind is not ignored."""
    player = Player(history["setup"], ignored, say)
    try:
        for step in history["steps"]:
            player.play(step)
        converge(player)
    except Violation as violation:
        return Played(violation, player.outcomes)
    return Played(None, player.outcomes)


def converge(player):
    """Ends every fault, and then does only what the messages say, until the plan is empty."""
    for step in (["wait", 1000], ["heal"], ["accept_unknown_accounts"]):
        player.play(step)
    for tenant in tuple(player.world.tenants.values()):
        if tenant.adopt and tenant.state == "held":  # `adopt` would leave it out
            player.play(["state", tenant.name, "active"])
    if follow_messages(player):
        return
    last = " ".join(player.messages)
    player.play(["repair", None, ["acknowledge", "expedite"]])
    player.model.fail("repair_not_named" if follow_messages(player) else "stuck", last)


def follow_messages(player):
    for _ in range(MAX_ROUNDS):
        player.play(["apply", ["acknowledge"]])
        if player.outcome == "empty" and not advice(player) and player.sim.wakes.next is None:
            return True
        messages, steps = player.messages, advice(player)
        for step in steps:
            player.play(step)
            failures = ("error", "blocked", *["halted"] * (step[0] == "adopt"))
            for further in advice(player) if player.outcome in failures else ():
                if further != step:
                    player.play(further)
        player.messages = messages
    return False


def advice(player):
    """Returns the steps that the last command's messages ask for."""
    text, tenants = " ".join(player.messages), player.world.tenants.values()
    named = {
        "`tenantry ledger rebuild": ["rebuild_ledger"],
        "`tenantry migrate --assume": ["assume", False],
        "`tenantry abort": ["abort"],
        "`tenantry retry --release": ["allow_release"],
        "`tenantry repair": ["repair", None, ["acknowledge", "expedite"]],
        "`tenantry migrate`": ["migrate", ["expedite"]],
        "`tenantry adopt`": ["adopt", None, ["acknowledge"]],
        "adopt writes the live value": ["allow_live_values"],
        "The release cannot run": ["allow_live_values"],
    }
    steps = [step for command, step in named.items() if command in text]
    if player.sim.wakes.next is not None:
        steps.insert(0, ["wake", 100])
    if player.outcome != "blocked":
        return steps
    if "Wait until it has ended" in text:
        steps.append(["wait", 2100 * 60])
    if "Take `window` out" in text:
        steps += (["window", t.name, None] for t in tenants if t.state == "active")
    if "`state: active`" in text or "Push it first" in text:  # a held tenant proves no push
        steps += (["state", t.name, "active"] for t in tenants if t.state == "held")
    for wave in re.findall(r"Wave (\w+) cannot pass", text):
        free = [t.name for t in tenants if t.state == "active" and t.wave is None]
        # With nobody to put in its place, the wave's own tenant has to go on.
        held = [["state", t.name, "active"] for t in tenants if t.state == "held"]
        steps += held or [["wave", name, wave] for name in free[:1] if not steps]
    for ids in re.findall(r"no longer begin with ([\d, ]+), which", text)[:1]:
        steps.append(["restore_migrations", ids.split(", ")])
    return steps


def shrink(history, kind, ignored=()):
    """Returns a history with the same kind of violation, from which nothing can be taken."""
    while True:
        start, index = history, 0
        while index < len(candidates := list(simpler(history))):
            violation = run(candidates[index], ignored).violation
            if violation and violation.kind == kind:
                history = candidates[index]
            else:
                index += 1
        if history is start:
            return history


def simpler(history):
    setup, steps = history["setup"], history["steps"]
    shorter = [steps[: len(steps) // 2]] if steps else []
    for fewer in (*shorter, *without_one(steps)):
        yield history | {"steps": fewer}
    for at, step in enumerate(steps):
        for position, argument in enumerate(step):
            for fewer in without_one(argument) if isinstance(argument, list) else ():
                changed = [*step[:position], fewer, *step[position + 1 :]]
                yield history | {"steps": [*steps[:at], changed, *steps[at + 1 :]]}
    changes = [{name: value} for name, value in SIMPLEST.items() if setup.get(name) != value]
    changes += ({n: less} for n in ("switches", "tables") for less in without_one(setup[n]))
    changes += ({n: setup[n][:-1]} for n in ("tenants", "live") if len(setup.get(n, ())) > 1)
    for fewer in without_one(setup["parameters"]):
        kept = {name for name, *_ in fewer}
        tenants = [{k: v for k, v in values.items() if k in kept} for values in setup["tenants"]]
        changes.append({"parameters": fewer, "tenants": tenants})
    for change in changes:
        yield history | {"setup": setup | change}


def without_one(items):
    return [items[:at] + items[at + 1 :] for at in reversed(range(len(items)))]


def as_text(history):
    """Writes a history as JSON, with a line for each step."""
    steps = ",\n".join(f"  {json.dumps(step)}" for step in history["steps"])
    return f'{{"setup": {json.dumps(history["setup"])},\n "steps": [\n{steps}\n]}}'
