"""Lambda's metrics, and the alarms that are evaluated on metrics."""
