"""Evaluates CloudWatch's metric math, one period at a time."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import Any

Value = float | None  # None where a time series has no data point

# From metric math to Python. An id gets a prefix, because `in` and `lambda` are valid ids.
SPELLINGS = {"^": "**", "&&": " and ", "||": " or ", "AND": " and ", "OR": " or "}
TOKEN = re.compile(r"""("[^"]*"|'[^']*')|\b([a-z]\w*)|(\^|&&|\|\||\bAND\b|\bOR\b)""")
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: lambda *operands: all(operands),
    ast.Or: lambda *operands: any(operands),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ABS": abs,
    "CEIL": math.ceil,
    "FLOOR": math.floor,
    "LOG": math.log,
}
AGGREGATES: dict[str, Callable[..., Any]] = {"SUM": sum, "MIN": min, "MAX": max, "AVG": fmean}


class Unsupported(Exception):
    """CloudWatch may accept the expression, but it cannot be evaluated here."""


class _Scalar(float):
    """A number that is not a time series, so it does not make a period have data."""


@dataclass(frozen=True)
class Period:
    seconds: int
    metrics: Mapping[str, Value]  # by id
    expressions: Mapping[str, str]  # by id

    def value(self, name: str) -> Value:
        if name in self.metrics:
            return self.metrics[name]
        if name not in self.expressions:
            raise ValueError(f"Error in expression: Unrecognized or circular metric id '{name}'")
        others = {key: text for key, text in self.expressions.items() if key != name}
        return Period(self.seconds, self.metrics, others)._evaluate(_parse(self.expressions[name]))

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(int(number) | float(number)):
                return _Scalar(number)
            case ast.Name(name) if name.startswith("_"):
                return self.value(name[1:])
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return self._apply(OPERATORS[type(op)], [operand])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in OPERATORS
            ):
                return self._apply(OPERATORS[type(op)], [left, right])
            case ast.BoolOp(op, operands):
                return self._apply(OPERATORS[type(op)], operands)
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments)
        raise Unsupported

    def _call(self, name: str, arguments: list[ast.expr]) -> Value:
        match name, arguments:
            case "IF", [_, _] | [_, _, _]:
                condition, then, otherwise = [*map(self._evaluate, arguments), None][:3]
                return None if condition is None else _as_series(then if condition else otherwise)
            case "FILL", [_, _]:
                value, filler = map(self._evaluate, arguments)
                return _as_series(filler) if value is None else value
            case "PERIOD", [_]:
                return _Scalar(self.seconds)
            case _, [_] if name in FUNCTIONS:
                return self._apply(FUNCTIONS[name], arguments)
            case _, [array] if name in AGGREGATES:
                present = [value for value in self._array(array) if value is not None]
                return float(AGGREGATES[name](present)) if present else None
        raise Unsupported

    def _array(self, node: ast.expr) -> list[Value]:
        match node:
            case ast.List(items):
                return [self._evaluate(item) for item in items]
            case ast.Call(ast.Name("METRICS"), []):
                return list(self.metrics.values())
            case ast.Call(ast.Name("METRICS"), [ast.Constant(str(part))]):
                return [value for name, value in self.metrics.items() if part in name]
        raise Unsupported

    def _apply(self, function: Callable[..., Any], operands: list[ast.expr]) -> Value:
        """A missing operand counts as 0 if another has data. Dividing by 0 drops the data point."""
        values = [self._evaluate(operand) for operand in operands]
        series = [value for value in values if not isinstance(value, _Scalar)]
        if series and all(value is None for value in series):
            return None
        try:
            result = function(*(value or 0.0 for value in values))
        except (ArithmeticError, ValueError):
            return None
        return float(result) if series else _Scalar(result)


def _as_series(value: Value) -> Value:
    return None if value is None else float(value)


@cache
def _parse(expression: str) -> ast.expr:
    if expression.lstrip().upper().startswith("SELECT "):  # a query of Metrics Insights
        raise Unsupported
    python = TOKEN.sub(lambda m: m[1] or (f"_{m[2]}" if m[2] else SPELLINGS[m[3]]), expression)
    try:
        return ast.parse(" ".join(python.split()), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"Error in expression '{expression}': Invalid syntax") from error
