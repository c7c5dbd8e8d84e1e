"""Works out the state that an alarm's metrics call for, by CloudWatch's documented rules."""

import operator
from collections import defaultdict
from collections.abc import Iterator

from ministack.services import cloudwatch

from tenantry.emulator.server import Json
from tenantry.emulator.server.cloudwatch import lambda_metrics
from tenantry.emulator.server.cloudwatch.metric_math import Period, Unsupported, Value

COMPARISONS = {
    "GreaterThanOrEqualToThreshold": operator.ge,
    "GreaterThanThreshold": operator.gt,
    "LessThanThreshold": operator.lt,
    "LessThanOrEqualToThreshold": operator.le,
}
STATISTICS = ("SampleCount", "Sum", "Average", "Minimum", "Maximum")
# CloudWatch looks further back than the evaluation periods for data. This is its guide's example.
EXTRA_PERIODS = 2


class MetricAlarm:
    """An alarm on one metric or on metric math, from a template's properties or from the API."""

    def __init__(self, alarm: Json) -> None:
        self._alarm = alarm
        queries = alarm.get("Metrics") or [{"Id": "m", "MetricStat": _single_metric(alarm)}]
        self._metrics = {q["Id"]: q["MetricStat"] for q in queries if "MetricStat" in q}
        self._expressions = {q["Id"]: q["Expression"] for q in queries if "Expression" in q}
        self._returned = [q["Id"] for q in queries if str(q.get("ReturnData")).lower() != "false"]
        periods = [q.get("MetricStat", q).get("Period") for q in queries]
        self._seconds = max((int(period) for period in periods if period), default=60)

    def obstacle(self) -> str | None:
        """Returns what keeps it from being evaluated here. It raises what AWS would refuse."""
        if self._alarm.get("ThresholdMetricId"):
            return "an anomaly detection band"
        if self._alarm.get("EvaluationCriteria"):
            return "EvaluationCriteria"
        if len(self._returned) != 1:
            raise ValueError("Exactly one element of the metrics list should return data.")
        try:
            self._value(dict.fromkeys(self._metrics))
        except Unsupported:
            return "metric math other than arithmetic, IF, FILL and sums"
        return next(self._unavailable_metrics(), None)

    def _unavailable_metrics(self) -> Iterator[str]:
        for query in self._metrics.values():
            namespace, name, _ = _key(query)
            recorded = namespace == lambda_metrics.NAMESPACE and name in lambda_metrics.UNITS
            # Its data would always be missing, which an alarm may treat as breaching.
            if namespace.startswith("AWS/") and not recorded and not _points(query):
                yield f"the metric {namespace} {name}"
            if not (query["Stat"] in STATISTICS or cloudwatch._is_percentile_stat(query["Stat"])):
                yield f"the statistic {query['Stat']}"

    def has_data_since(self, time: float) -> bool:
        return any(p["Timestamp"] > time for q in self._metrics.values() for p in _points(q))

    def verdict(self, now: float) -> tuple[str, str] | None:
        """Returns the state and its reason, or None if the alarm keeps the state that it has."""
        alarm = self._alarm
        periods = int(alarm["EvaluationPeriods"])
        needed = int(alarm.get("DatapointsToAlarm") or periods)
        treatment, comparison = alarm["TreatMissingData"], alarm["ComparisonOperator"]
        data = self._data_points(now, periods + EXTRA_PERIODS)[:periods]
        ages = [age for age, value in data if COMPARISONS[comparison](value, alarm["Threshold"])]
        missing = periods - len(data)
        breaching = len(ages) + (missing if treatment == "breaching" else 0)
        reason = (
            f"Threshold Crossed: {len(ages)} of the last {periods} datapoints "
            f"{[value for _, value in data]} were {comparison} ({alarm['Threshold']})."
        )
        if missing:
            reason += f" {missing} missing datapoints were treated as [{treatment}]."
        if breaching >= needed:
            return "ALARM", reason
        if treatment in ("breaching", "notBreaching") or len(ages) < len(data):
            return "OK", reason
        # Too few data points, and none is good. CloudWatch waits until the oldest is old enough.
        if treatment == "ignore":
            return None
        if ages:
            return ("ALARM", reason) if ages[-1] + 1 >= needed else None
        return "INSUFFICIENT_DATA", f"Insufficient Data: {missing} datapoints were unknown."

    def _data_points(self, now: float, periods: int) -> list[tuple[int, float]]:
        """Returns the age in periods and the value of each, newest first, in a sliding window."""
        series = {name: self._series(query, now) for name, query in self._metrics.items()}
        values = (
            self._value({name: found.get(age) for name, found in series.items()})
            for age in range(periods)
        )
        return [(age, value) for age, value in enumerate(values) if value is not None]

    def _series(self, query: Json, now: float) -> dict[int, Value]:
        by_age = defaultdict(list)
        for point in _points(query):
            if query.get("Unit") in (None, point["Unit"]):
                by_age[max(int((now - point["Timestamp"]) / self._seconds), 0)].append(point)
        return {
            age: cloudwatch._stat_value(cloudwatch._calc_stats(points), query["Stat"], points)
            for age, points in by_age.items()
        }

    def _value(self, metrics: dict[str, Value]) -> Value:
        return Period(self._seconds, metrics, self._expressions).value(self._returned[0])


def _single_metric(alarm: Json) -> Json:
    statistic = alarm.get("ExtendedStatistic") or alarm.get("Statistic") or "Average"
    return alarm | {"Metric": alarm, "Stat": statistic}


def _key(query: Json) -> tuple[str, str, str]:
    metric = query["Metric"]
    dimensions = cloudwatch._dims_key(cloudwatch._dims_from_list(metric.get("Dimensions") or []))
    return metric.get("Namespace") or "", metric.get("MetricName") or "", dimensions


def _points(query: Json) -> list[Json]:
    points: list[Json] = cloudwatch._metrics.get(_key(query), [])
    return points
