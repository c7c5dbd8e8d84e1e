"""What AWS takes its time over, and the embedded AWS does at once: updates, and logs."""

import pytest
from tenantry.aws.functions import Functions
from tenantry.aws.logs import GROUPS_PER_POLL, LogTail
from tenantry.errors import TenantryError
from tenantry.model.deployed import LogSource
from tenantry.report.deployed import log_lines


class Clock:
    time = 1000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


class SlowLambda:
    """An update takes five seconds, and another is refused meanwhile."""

    def __init__(self, outcome):
        self.clock, self.outcome, self.updates = Clock(), outcome, []
        self.busy_until = self.clock.now() + 5

    def call(self, operation, **_):
        busy = self.clock.now() < self.busy_until
        status = "InProgress" if busy else self.outcome
        return {"LastUpdateStatus": status, "LastUpdateStatusReason": "No space."}

    def call_or_none(self, operation, expected, **_):
        if self.clock.now() < self.busy_until:
            assert "ResourceConflictException" in expected
            return None
        self.updates.append(operation)
        self.busy_until = self.clock.now() + 5
        return self.call(operation)


class Logs:
    def __init__(self):
        self.clock, self.events = Clock(), []

    def write(self, source, message, age=0):
        event = {"timestamp": (self.clock.now() - age) * 1000, "message": message}
        self.events.append((source.group, event | {"logStreamName": "2027/01/01/[$LATEST]0a"}))

    def items(self, operation, key, logGroupName, startTime):
        return [e for g, e in self.events if g == logGroupName and e["timestamp"] >= startTime]


def test_a_swap_waits_for_an_earlier_update_and_for_its_own():
    api = SlowLambda("Successful")
    Functions(api).set_code("main", "bucket", "key")
    assert api.updates == ["update_function_code"]
    assert api.clock.now() >= api.busy_until


def test_an_update_that_fails_later_is_reported():
    with pytest.raises(TenantryError, match="main failed: No space"):
        Functions(SlowLambda("Failed")).set_layers("main", ["arn"])


def test_each_event_of_many_functions_comes_once_and_the_changed_function_comes_first():
    logs = Logs()
    sources = [LogSource("s", f"F{n}", f"f{n}", f"/aws/lambda/f{n}") for n in range(100)]
    tail = LogTail(logs, logs.clock.now())
    tail.follow(sources, active=sources[-1:])

    def poll(times):
        found = []
        for _ in range(times):
            logs.clock.sleep(1)
            found += [(event.function, event.message) for event in tail.poll()]
        return found

    logs.write(sources[50], "idle")
    logs.write(sources[-1], "same")
    assert poll(1) == [("F99", "same")]
    logs.write(sources[-1], "same", age=1)  # it has the first one's timestamp, and arrives late
    assert sorted(poll(200 // GROUPS_PER_POLL)) == [("F50", "idle"), ("F99", "same")]


def test_a_traceback_and_a_timeout_are_shown_as_lambda_logs_them():
    assert log_lines("[ERROR] KeyError\rTraceback:\r  File\n") == [
        "[ERROR] KeyError",
        "Traceback:",
        "  File",
    ]
    report = "REPORT RequestId: 1a-2b\tDuration: 3000.00 ms\t"
    assert log_lines(report) == []
    assert log_lines(report + "Status: timeout")[0].endswith("Status: timeout")
