"""Text to syntax tree."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, takewhile
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from symem.errors import Source, Span, SpecError
from symem.language import syntax
from symem.language.building import build
from symem.language.limits import MAX_CHARACTERS
from symem.language.mistakes import stray_character, unexpected_token
from symem.language.tokens import logical_lines, with_blocks


def parse_spec(text: str, name: str = "<spec>") -> syntax.Spec:
    """Parse a spec, or raise a SpecError. `name` is what messages call it."""
    source = _source(text, name)
    nodes = build(_parse_tree(_tokens(source), source), source)
    return syntax.Spec(
        source,
        _description(source.text),
        tuple(node for node in nodes if isinstance(node, syntax.SizeDeclaration)),
        tuple(node for node in nodes if isinstance(node, syntax.Declaration)),
        tuple(node for node in nodes if isinstance(node, syntax.Distribution)),
        tuple(node for node in nodes if isinstance(node, syntax.Statement)),
        tuple(node for node in nodes if isinstance(node, syntax.Report)),
        tuple(node for node in nodes if isinstance(node, syntax.Approximate)),
    )


def parse_expression(text: str) -> syntax.Expression:
    """It is read as the rest of a `factor` line."""
    source = _source(text.strip(), "<expression>")
    opening = Token("_FACTOR", "factor", 0, 1, 1, 1, 1, 0)
    first, *others = build(_parse_tree(chain([opening], _tokens(source)), source), source)
    if others:
        raise SpecError("this is a second line", "give one expression", others[0].span)
    assert isinstance(first, syntax.Factor)
    return first.value


def _source(text: str, name: str) -> Source:
    if len(text) > MAX_CHARACTERS:
        raise SpecError(
            f"{name} is too large for a spec: the limit is {MAX_CHARACTERS:,} characters",
            "check that this is the spec and not the data, and declare a large table as data",
            None,
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return Source(name, text if text.endswith("\n") else text + "\n")


@cache
def _grammar() -> Lark:
    folder = Path(__file__).parent
    text = (folder / "grammar.lark").read_text(encoding="utf-8")
    # Lark's cache is a pickle, so it lives beside the bytecode and not in a folder that others can write.
    tables = folder / "__pycache__" / "grammar.tables"
    with suppress(OSError):  # a read-only installation builds the tables each time
        tables.parent.mkdir(exist_ok=True)
    return Lark(text, parser="lalr", lexer="basic", propagate_positions=True, cache=str(tables))


def _tokens(source: Source) -> Iterator[Token]:
    try:
        for token in _grammar().lex(source.text):
            if token.type == "NAME" and not token.isidentifier():
                good = next(end for end in range(len(token)) if not token[: end + 1].isidentifier())
                raise stray_character(source, (token.start_pos or 0) + good)
            yield token
    except UnexpectedCharacters as error:
        raise stray_character(source, error.pos_in_stream or 0) from None


def _parse_tree(tokens: Iterator[Token], source: Source) -> Tree[Token]:
    parser = _grammar().parse_interactive()
    for token, line in with_blocks(logical_lines(tokens, source), source):
        try:
            tree = parser.feed_token(token)
        except UnexpectedToken as error:
            raise unexpected_token(token, line, error.expected, source) from None
        if token.type == "$END":
            return tree
    raise SpecError("the spec is empty", "declare the data and give it a distribution", Span(source, 0, 0))


def _description(text: str) -> str:
    lines = (line.strip() for line in text.lstrip().split("\n"))
    comment = takewhile(lambda line: line.startswith("#"), lines)
    return "\n".join(line.lstrip("#").strip() for line in comment).strip()
