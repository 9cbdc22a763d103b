"""Compute and read only the columns that the answer needs, and of a nested column only those fields.

Project(lc.mag, Scan(a))  ->  Project(lc.mag, Scan(a, columns lc{mag}))
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from acid.plan.expr import Call, Column, Expr, rewrite
from acid.plan.nodes import Aggregate, MapPartitions, Node, Pairing, Project, Scan, Window

# For each needed column, the fields needed from it; None for the whole.
Needs: TypeAlias = dict[str, frozenset[str] | None]


def prune_columns(plan: Node) -> Node:
    return narrow(plan, map(plan.column, plan.schema))


def narrow(plan: Node, wanted: Iterable[Expr]) -> Node:
    """The plan with only what it takes to compute `wanted` from its rows."""
    return _prune(plan, _needs(wanted, {}))


def _add(needs: Needs, name: str, fields: frozenset[str] | None) -> None:
    held = needs.get(name, frozenset())
    needs[name] = None if held is None or fields is None else held | fields


def _needs(exprs: Iterable[Expr], already: Mapping[str, frozenset[str] | None]) -> Needs:
    needs = dict(already)

    def note(part: Expr) -> Expr | None:
        if isinstance(part, Call) and part.name == "field" and isinstance(part.args[0], Column):
            _add(needs, part.args[0].name, frozenset([str(part.option)]))
        elif isinstance(part, Column):
            _add(needs, part.name, None)
        else:
            return None
        return part

    for expr in exprs:
        rewrite(expr, note)
    return needs


def _prune(node: Node, needs: Needs) -> Node:
    if isinstance(node, Scan):
        read = _needs(node.terms, needs)
        subfields = {name: fields for name, fields in read.items() if fields and name in node.source.schema.names}
        return replace(node, columns=tuple(name for name in node.columns if name in needs), subfields=subfields)
    if isinstance(node, Project):
        items = {name: expr for name, expr in node.items.items() if name in needs}
        below = _needs((expr for expr in items.values() if not isinstance(expr, Column)), {})
        for name, expr in items.items():
            if isinstance(expr, Column):
                _add(below, expr.name, needs[name])
        return Project(_prune(node.input, below), items)
    if isinstance(node, Aggregate):
        calls = {name: call for name, call in node.calls.items() if name in needs}
        node = replace(node, calls=calls)
    elif isinstance(node, Window):
        if not (kept := {name: call for name, call in node.calls.items() if name in needs}):
            return _prune(node.input, needs)
        node = replace(node, calls=kept)
    elif isinstance(node, Pairing):
        node = replace(node, columns=frozenset(name for name in node.schema if name in needs))
    below = _needs(node.expressions(), {} if isinstance(node, Aggregate | MapPartitions) else needs)
    return node.with_inputs(
        _prune(child, {name: below[name] for name in below if name in child.schema}) for child in node.inputs
    )
