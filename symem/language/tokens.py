"""From raw tokens to the parser's: logical lines, blocks, and keywords that depend on their place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lark import Token

from symem.errors import Source, Span, SpecError
from symem.language.limits import MAX_TOKENS

OPENING_WORDS = {
    "data": "ROLE",
    "latent": "ROLE",
    "param": "ROLE",
    "size": "_SIZE",
    "distribution": "_DISTRIBUTION",
    "let": "_LET",
    "report": "_REPORT",
    "approximate": "_APPROXIMATE",
    "fix": "_FIX",
    "observe": "_OBSERVE",
    "factor": "_FACTOR",
    "support": "CLAUSE",
    "period": "CLAUSE",
    "draw": "CLAUSE",
    "density": "CLAUSE",
    "logdensity": "CLAUSE",
}
CLOSERS = {"(": ")", "[": "]"}


def span_of(token: Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def logical_lines(tokens: Iterable[Token], source: Source) -> Iterator[list[Token]]:
    """Each line that is not blank, with its continuations inside brackets, ending in its newline."""
    line: list[Token] = []
    brackets: list[Token] = []
    for count, token in enumerate(tokens):
        if count > MAX_TOKENS:
            raise SpecError(
                f"the spec is too large: the limit is {MAX_TOKENS:,} names, numbers and signs",
                "declare a large table as data",
                span_of(token, source),
            )
        if token.type != "_NEWLINE":
            _track_bracket(token, brackets, source)
            line.append(token)
        elif line and not brackets:
            yield _mark_keywords([*line, token])
            line = []
    if brackets:
        raise _unclosed(brackets[-1], source)


def _track_bracket(token: Token, brackets: list[Token], source: Source) -> None:
    if token in CLOSERS:
        brackets.append(token)
    elif token in CLOSERS.values():
        if not brackets:
            raise SpecError(f"this {token} closes nothing", "remove it", span_of(token, source))
        if CLOSERS[brackets[-1]] != token:
            raise _unclosed(brackets[-1], source)
        brackets.pop()


def _unclosed(bracket: Token, source: Source) -> SpecError:
    return SpecError(f"this {bracket} is never closed", f"add a {CLOSERS[bracket]}", span_of(bracket, source))


def _mark_keywords(line: list[Token]) -> list[Token]:
    for place, token in enumerate(line):
        if token.type != "NAME":
            continue
        before = line[place - 1] if place else None
        opens = before is None or (before == ":" and line[0] in ("for", "if", "elif", "else"))
        if opens and token in OPENING_WORDS:
            is_drawn = line[place + 1] in ("[", "~") and "~" in line
            token.type = "NAME" if is_drawn else OPENING_WORDS[token]
        elif token == "given" and before == ")":
            token.type = "_GIVEN"
        elif token == "range" and before == "in":
            token.type = "_RANGE"
    return line


def with_blocks(lines: Iterable[list[Token]], source: Source) -> Iterator[tuple[Token, list[Token]]]:
    """Every token with its line, and a token wherever a block opens or closes."""
    margins: list[str] = []
    previous: list[Token] = []
    in_distribution = False
    for line in lines:
        start = line[0].start_pos or 0
        margin = source.text[source.text.rfind("\n", 0, start) + 1 : start]
        if not margins:
            margins.append(margin)  # a spec in a Python string may be indented as a whole
        if margin in margins:
            while margins[-1] != margin:
                margins.pop()
                yield Token.new_borrow_pos("_DEDENT", "", previous[-1]), previous
        elif margin.startswith(margins[-1]):
            margins.append(margin)
            yield Token.new_borrow_pos("_INDENT", "", line[0]), line
        else:
            raise SpecError(
                "the indentation of this line matches no block above it",
                "indent the lines of a block alike, all with spaces or all with tabs",
                span_of(line[0], source),
            )
        if len(margins) == 1:
            in_distribution = line[0].type == "_DISTRIBUTION"
        elif in_distribution and line[0] == "mean" and line[1] != "=":  # anywhere else it is a name
            line[0].type = "CLAUSE"
        for token in line:
            yield token, line
        previous = line
    if margins:
        for closer in ["_DEDENT"] * (len(margins) - 1) + ["$END"]:
            yield Token.new_borrow_pos(closer, "", previous[-1]), previous
