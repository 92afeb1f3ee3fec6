"""From lark's parse tree to the nodes of syntax.py."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lark import Token, Tree

from symem.errors import Source, Span, SpecError
from symem.language import syntax
from symem.language.limits import MAX_AXES, MAX_DEPTH, MAX_EXPONENT, MAX_NUMBER_LENGTH
from symem.language.syntax import Declaration, Expression, Name, Statement

Block = tuple[Statement, ...]
OPPOSITE = {"+": "-", "-": "+"}
LONGEST_CHAIN = 12  # terms of a sum that are nested from the left, as Python does
Clause = tuple[Span, str, Expression]


def build(tree: Tree[Token], source: Source) -> list[syntax.Node]:
    """The top-level nodes of a spec, in order."""

    def visit(node: Tree[Token] | Token | None, depth: int) -> Any:
        if not isinstance(node, Tree):
            return node
        span = span_of(node, node)
        if depth > MAX_DEPTH:
            raise SpecError(
                f"this is nested too deeply: the limit is {MAX_DEPTH} levels of blocks and operators",
                "name a part of it with let, or write a long product as prod(... for k in range(K))",
                span,
            )
        terms, signs = _terms_of(node)
        if len(terms) > LONGEST_CHAIN:
            return halved(terms, signs, depth)
        return RULES[node.data](span, *[visit(child, depth + 1) for child in node.children])

    def span_of(first: Tree[Token], last: Tree[Token]) -> Span:
        start, end = first.meta.start_pos, last.meta.end_pos
        return Span(source, start, end - (source.text[end - 1] == "\n"))

    def halved(terms: list[Tree[Token]], signs: list[str], depth: int) -> Expression:
        """A long sum as a shallow tree. A cut at a + lets it print as it was written."""
        if not signs:
            return visit(terms[0], depth)
        cut = min(
            range(len(signs)), key=lambda at: abs(at - len(signs) / 2) + len(signs) / 3 * (signs[at] == "-")
        )
        cut = cut if len(terms) > LONGEST_CHAIN else len(signs) - 1
        later = [OPPOSITE[sign] if signs[cut] == "-" else sign for sign in signs[cut + 1 :]]
        left, right = (
            halved(terms[: cut + 1], signs[:cut], depth + 1),
            halved(terms[cut + 1 :], later, depth + 1),
        )
        return syntax.Binary(span_of(terms[0], terms[-1]), signs[cut], left, right)

    return visit(tree, 0)


def _terms_of(node: Any) -> tuple[list[Any], list[str]]:
    """The terms of a sum, and the signs between them."""
    terms, signs = [], []
    while node.data == "binary" and node.children[1] in OPPOSITE:
        node, sign, term = node.children
        terms.append(term)
        signs.append(str(sign))
    return [node, *reversed(terms)], signs[::-1]


def _top_level(span: Span, *lines: syntax.Node | list[syntax.Node]) -> list[syntax.Node]:
    return [node for line in lines for node in (line if isinstance(line, list) else [line])]


def _group(span: Span, *parts: Any) -> list[Declaration]:
    *names, domain = parts
    return [Declaration(place, "", name, shape, domain) for place, name, shape in names]


def _variables(span: Span, role: Token, *groups: list[Declaration]) -> list[Declaration]:
    return [replace(declaration, role=str(role)) for group in groups for declaration in group]


def _signature(span: Span, *parts: list[Declaration] | None) -> tuple[Declaration, ...]:
    role = "argument"
    arguments: list[Declaration] = []
    for group in parts:
        if group is None:
            role = "keyword"
        arguments += [replace(declaration, role=role) for declaration in group or ()]
    return tuple(arguments)


def _distribution(
    span: Span,
    name: Name,
    values: list[Declaration],
    arguments: tuple[Declaration, ...] | None,
    body: tuple[syntax.Let | Clause, ...],
) -> syntax.Distribution:
    if len(values) > 1:
        raise SpecError("a distribution has one value", "put | before its arguments", values[1].span)
    clauses: dict[str, Expression] = {}
    is_log = False
    for place, word, expression in (line for line in body if isinstance(line, tuple)):
        is_log |= word == "logdensity"
        if (kind := word.removeprefix("log")) in clauses:
            raise SpecError(f"{name.name} has a second {kind}", "keep one of the two lines", place)
        clauses[kind] = expression
    if "density" not in clauses:
        raise SpecError(f"{name.name} has no density", "add a density or a logdensity line", name.span)
    return syntax.Distribution(
        span,
        name,
        replace(values[0], role="value"),
        arguments or (),
        tuple(line for line in body if isinstance(line, syntax.Let)),
        clauses.get("support"),
        clauses["density"],
        is_log,
        clauses.get("period"),
        clauses.get("draw"),
        clauses.get("mean"),
    )


def _branch(span: Span, condition: Expression, then: Block, otherwise: Block | None) -> syntax.If:
    return syntax.If(span, condition, then, otherwise or ())


def _range(span: Span, index: Name, *bounds: Expression) -> syntax.Range:
    if len(bounds) > 2:
        raise SpecError("a range takes no step", "write range(stop) or range(start, stop)", bounds[2].span)
    return syntax.Range(span, index, bounds[0] if len(bounds) == 2 else None, bounds[-1])


def _reduction(span: Span, function: Name, body: Expression, *clauses: Any) -> Expression:
    """A term that the filter leaves out counts as 0 in a sum, and as 1 in a product."""
    *ranges, condition = clauses
    if function.name not in ("sum", "prod"):
        raise SpecError(f"{function.name} cannot take a for clause", "use sum or prod", function.span)
    if len(ranges) > MAX_AXES:
        raise SpecError(f"the limit is {MAX_AXES} for clauses", "use fewer", ranges[MAX_AXES].span)
    if condition:
        body = syntax.Conditional(
            span, condition, body, syntax.Number(span, Fraction(function.name == "prod"))
        )
    for over in reversed(ranges):
        body = syntax.Reduction(span, function.name, body, over)
    return body


def _number(span: Span, token: Token) -> syntax.Number:
    exponent = token.lower().partition("e")[2]
    # Fraction would spend minutes on 1e999999999.
    if len(token) <= MAX_NUMBER_LENGTH and abs(int(exponent or 0)) <= MAX_EXPONENT + MAX_NUMBER_LENGTH:
        value = Fraction(token)
        if not value or max(value, 1 / value) <= 10**MAX_EXPONENT:
            return syntax.Number(span, value)
    raise SpecError(
        "this number is too large, too small or too long",
        f"the limits are 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}, and {MAX_NUMBER_LENGTH} characters",
        span,
    )


def _comparison(span: Span, *parts: Any) -> syntax.Comparison:
    return syntax.Comparison(span, parts[::2], tuple(map(str, parts[1::2])))


def _argument(span: Span, *parts: Any) -> syntax.Argument:
    return syntax.Argument(span, str(parts[0]) if len(parts) == 2 else None, parts[-1])


# For each rule of the grammar: its span and its finished children give its node.
RULES: dict[str, Callable[..., Any]] = {
    "start": _top_level,
    "variables": _variables,
    "group": _group,
    "shaped": lambda span, name, *shape: (span, name, shape),
    "domain": lambda span, first, name, *arguments: syntax.DomainName(
        span, f"{first or ''} {name}".strip(), arguments
    ),
    "sizes": lambda span, *sizes: list(sizes),
    "size": syntax.SizeDeclaration,
    "distribution": _distribution,
    "signature": _signature,
    "keywords_follow": lambda span: None,
    "body": lambda span, *lines: lines,
    "clause": lambda span, word, expression: (span, str(word), expression),
    "let": syntax.Let,
    "report": syntax.Report,
    "approximate": lambda span, *groups: syntax.Approximate(span, groups),
    "approximated": lambda span, method, *latents: syntax.Approximated(span, method, latents),
    "fix": syntax.Fix,
    "draw": syntax.Draw,
    "observe": syntax.Observe,
    "factor": syntax.Factor,
    "loop": syntax.For,
    "branch": _branch,
    "else_block": lambda span, block: block,
    "elif_block": lambda *parts: (_branch(*parts),),
    "block": lambda span, *statements: statements,
    "range": _range,
    "conditional": lambda span, then, test, otherwise: syntax.Conditional(span, test, then, otherwise),
    "binary": lambda span, left, operator, right: syntax.Binary(span, str(operator), left, right),
    "unary": lambda span, operator, operand: syntax.Unary(span, str(operator), operand),
    "comparison": _comparison,
    "subscript": lambda span, base, *indices: syntax.Subscript(span, base, indices),
    "whole_axis": lambda span: None,
    "transpose": syntax.Transpose,
    "number": _number,
    "label": lambda span, token: syntax.Label(span, token[1:-1]),
    "list": lambda span, *items: syntax.List(span, items),
    "reduction": _reduction,
    "call": lambda span, function, *arguments: syntax.Call(span, function, arguments),
    "argument": _argument,
    "name": lambda span, token: Name(span, str(token)),
}
