"""Which letter stands for what. The spec's names come first, and no letter has two meanings."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from sympy import Expr, pi

from symem.algebra.construct import canonical, size_value
from symem.algebra.nodes import Element, Index, Serial, Tensor, call, elements, find, is_call
from symem.errors import SymemError
from symem.expectation.expectation import Expectation
from symem.expectation.truncation import TRIAL, is_twin, recorded_name
from symem.language import syntax
from symem.render.formula import Formula, Letter, Symbol, descend
from symem.render.greek import GREEK
from symem.render.writing.style import Style, index_letter, stem_of
from symem.runtime.axes import size_name
from symem.runtime.layout import Axis, Domain, Variable

# What the general argument needs, each with the letters that it would like.
STANDARD = {
    "iteration": "i t s r m",
    "parameters": "θ Θ ϑ",
    "Q": "Q 𝒬",
    "likelihood": "L ℓ",
    "probability": "P Pr",
    "data": "Y D",
    "latents": "Z H",
}
SCALARS = ("weight", "scalar")  # a weight leads its product
# Unicode has subscripts for all of these.
ROW_LETTERS, STATE_LETTERS, OTHER_LETTERS = "j t s u r", "k l m h s v", "r s u v p e x o"

SPARE_LETTERS = "U W M N D O"  # better than a prime, which reads as a derivative or a transpose


@dataclass(frozen=True)
class Weight:
    """`tensor[*places, *states]` is the posterior probability that the `cells` are in those states."""

    tensor: Tensor
    places: tuple[Index, ...]
    cells: tuple[Element, ...]

    @property
    def is_bare(self) -> bool:
        """Whether it is the probability that one binary cell is 1, which needs no subscript for the state."""
        return len(self.tensor.shape) == len(self.places)


class Notation:
    """With `textbook` false there are no matrices, and every index counts from 0."""

    def __init__(self, expectation: Expectation, textbook: bool = True, style: Style | None = None) -> None:
        style = style or Style()
        self.model, self.factors, self.textbook = expectation.model, expectation.factors, textbook
        declarations = self.model.declarations
        self.rejections = {node.latents[0]: node for node in expectation.plan.nodes if node.is_rejection}
        self.weights: dict[tuple[Element, ...], Weight] = {}
        self.densities: set[Tensor] = set()  # products of many factors, which code keeps as logarithms
        self.named_densities: dict[Hashable, tuple[Tensor, Formula] | None] = {}  # each with its definition
        self.sizes: dict[Axis, Expr] = {}  # of axes that the spec does not have
        self.stands_for: dict[str, Callable[[Symbol], Formula]] = {}  # by name, what is shown in its place
        self._taken: set[Letter] = set()
        self._letters: dict[str, Letter] = {}
        self._invented: dict[Hashable, Tensor] = {}
        self._indices: dict[Axis, list[Letter]] = {}
        statements = list(statements_in(declarations.spec.statements))
        lets = [statement.name.name for statement in statements if isinstance(statement, syntax.Let)]
        lists = [s for s in statements if isinstance(s, syntax.Let) and isinstance(s.value, syntax.List)]
        self.tables = {let.name.name for let in lists if lets.count(let.name.name) == 1}  # printed by name
        self.supported = [
            factor for factor in expectation.factors if factor.kind == "draw" and factor.support != 1
        ]
        names = list(dict.fromkeys([*declarations.variables, *declarations.sizes, *lets]))
        self._letters |= style.letters(names)
        self._taken |= {own for letter in self._letters.values() for own in (letter, stem_of(letter))}
        has_circle = any(factor.value.has(pi) for factor in self.factors)
        for name in sorted((name for name in names if name not in self._letters), key=lambda n: len(n) > 1):
            drawn, own = self._drawn(name, names), declarations.variables.get(name)
            is_ambiguous = has_circle and drawn == Letter("π") and not (own and own.shape)
            self._letters[name] = self._claim([Letter("ϖ") if is_ambiguous else drawn, Letter(name)])
        # An array named pi has subscripts, so the constant keeps its letter.
        arrays = {self._letters[name] for name, variable in declarations.variables.items() if variable.shape}
        if has_circle and Letter("π") in arrays:
            self._letters["#circle"] = Letter("π")
        # No s beside s², and no a beside a₁, which would read as its first element.
        self._taken |= {Letter(letter.text) for letter in self._taken if letter.squared or letter.suffix}
        self._keep_index_letters(statements, style)
        for role, preferred in (STANDARD | ({"circle": "π PI"} if has_circle else {})).items():
            self.named(role, preferred)
        for name in self.model.layout.packed:
            self._letters[name] = self._claim([*map(Letter, "βbcB")])
        self.vectors: dict[Element, Expr] = {}  # long lists of features, each under a letter
        self.diagonals: dict[Tensor, Letter] = {}
        domains = [variable.domain for variable in declarations.variables.values()]
        self.state_axes = {domain.size for domain in domains if domain.kind in ("category", "simplex")}
        self.state_axes |= {domain.size for domain in domains if size_name(domain.size) in self.state_axes}
        # A latent that meets a symbolic state has a subscript for its state, even where it is binary.
        self.indexed_latents = {
            found.operands[0].tensor.name
            for term in expectation.terms
            for found in find(term.body, lambda node: is_call(node, "eq"))
            if isinstance(found.operands[0], Element) and isinstance(found.operands[1], Index)
        }
        latents = [
            tensor.domain for tensor in self.model.of_role("latent") if tensor.domain.kind == "category"
        ]
        for axis in [*self.model.split_axes[-1:], *(domain.size or 0 for domain in latents)]:
            self.index_letter(axis, ())

    def _keep_index_letters(self, statements: Sequence[syntax.Statement], style: Style) -> None:
        """Those that were asked for, and then those of the spec's loops and sums."""
        sizes = self.model.declarations.sizes
        for size, letters in style.index_letters(sizes).items():
            for letter in letters:
                if not self.is_free(letter):
                    raise SymemError(
                        f"the letter {letter.text} has another meaning", "choose another for " + size
                    )
                self._indices.setdefault(size, []).append(self._claim([letter]))
        for loop in _ranges(tuple(statements)):
            own, stop = index_letter(loop.index.name), loop.stop.span.text
            if own and self.is_free(own) and (stop in sizes or stop.isdecimal()):
                self._indices.setdefault(stop if stop in sizes else int(stop), []).append(self._claim([own]))

    def _drawn(self, name: str, names: Sequence[str]) -> Letter:
        """`mu` is μ, `sigma2` is σ², and `b0` and `mu_x` have subscripts."""
        name = unicodedata.normalize("NFKC", name)
        found = re.fullmatch(r"([^\W\d_]+?)(?:_?([0-9]+)|_([A-Za-z]+))?", name)
        if not found or not (found[1] in GREEK or len(found[1]) == 1):
            return Letter(name)
        stem, suffix = GREEK.get(found[1], found[1]), found[2] or found[3] or ""
        own = self.model.declarations.variables.get(name)
        is_a_variance = name == f"{found[1]}2" and stem in "στs" and not (own and own.domain.low < 0)
        if is_a_variance and not {found[1], stem, f"{found[1]}1"} & set(names):
            return Letter(stem, squared=True)
        array = self.model.declarations.variables.get(found[1])
        looks_like_an_element = array and array.shape and (suffix != "0" or not self.origin(array.shape[0]))
        return Letter(name) if suffix and looks_like_an_element else Letter(stem, suffix)

    def is_free(self, letter: Letter) -> bool:
        return letter not in self._taken

    def _claim(self, preferred: Sequence[Letter]) -> Letter:
        primed = (replace(preferred[0], primes=primes) for primes in count(1))
        letter = next(filter(self.is_free, preferred), None) or next(filter(self.is_free, primed))
        self._taken.add(letter)
        return letter

    def named(self, role: str, preferred: str = "") -> Symbol:
        """The symbol that plays a role: the first free one among `preferred`, such as "a b c"."""
        key = f"#{role}"
        if key not in self._letters:
            self._letters[key] = self._claim(list(map(Letter, preferred.split())))
        return Symbol(self._letters[key], key)

    def letter(self, name: str) -> Letter:
        if is_twin(name) and name not in self._letters:
            self._letters[name] = self._claim([replace(self._letters[recorded_name(name)], tilde=True)])
        if name.startswith(TRIAL):
            return self.named(name, f"o c {SPARE_LETTERS}").letter
        return self._letters.get(name) or Letter(name)

    def invent(
        self, key: Hashable, shape: Iterable[Axis], preferred: str | Letter, role: str = "scalar"
    ) -> Tensor:
        """A tensor of the derivation's own. With a role of SCALARS it is never printed as a vector."""
        if key not in self._invented:
            name = f"#{len(self._invented):03}"
            self._letters[name] = (
                preferred
                if isinstance(preferred, Letter)
                else self.named(name, f"{preferred} {SPARE_LETTERS}").letter
            )
            self._invented[key] = Tensor(Variable(name, role, tuple(shape), Domain("real")))
        return self._invented[key]

    def densities_in(self, formulas: Iterable[Formula]) -> list[Formula]:
        """The definitions of the named densities that some formulas have."""
        symbols = (part for formula in formulas for part in descend(formula) if isinstance(part, Symbol))
        used = {symbol.meaning for symbol in symbols}
        return [
            definition for head, definition in filter(None, self.named_densities.values()) if head in used
        ]

    def formal(self, text: str) -> str:
        """The name of an argument in the definition of a density."""
        self.named(f"formal {text}", text)
        return f"#formal {text}"

    def is_invented(self, tensor: Tensor) -> bool:
        return tensor in self._invented.values()

    def design_letter(self, regressors: Sequence[Expr]) -> Letter:
        """x̃ for (1, x), wherever that stands."""
        key = f"#design {canonical(call('list', *regressors))[0]}"
        if key not in self._letters:
            names = {cell.tensor.name for regressor in regressors for cell in elements(regressor)}
            letter = self.letter(names.pop()) if len(names) == 1 else Letter("")
            is_short = len(letter.text) == 1 and not letter.tilde and not self.model.of_kind("given")
            spare = next((name for name in "xvh" if name not in self.model.tensors), "φ")
            self._letters[key] = self._claim([Letter(letter.text if is_short else spare, tilde=True)])
        return self._letters[key]

    def capital(self, vector: Tensor) -> Letter | None:
        """Ψ for diag(ψ), if that letter is free."""
        letter = self.letter(vector.name)
        capital = Letter(letter.text.upper(), letter.suffix)
        is_drawn = len(capital.text) == 1 and (capital.text.isascii() or capital.text in GREEK.values())
        if is_drawn and self.is_free(capital) and vector.role == "param" and self.model.of_role("latent"):
            self.diagonals[vector] = self._claim([capital])
        return self.diagonals.get(vector)

    def claim_like(self, letter: Letter) -> Letter:
        return self._claim([letter])

    def index_letter(self, axis: Axis, in_use: Iterable[Letter]) -> Letter:
        own = self._indices.setdefault(axis, [])
        letter = next((letter for letter in own if letter not in in_use), None)
        if letter is None:
            pool = STATE_LETTERS if axis in self.state_axes or axis == 2 else OTHER_LETTERS
            if axis in self.model.split_axes:
                pool = ("t " if self.model.layout.sequential else "") + ROW_LETTERS
            initial = [axis.lower()] if isinstance(axis, str) and len(axis) == 1 and axis.isascii() else []
            if own and len(own[-1].text) == 1 and own[-1].text in "ijklrsu":  # j follows i
                initial = [chr(ord(own[-1].text) + 1)] * (axis not in self.model.split_axes)
            letter = self._claim([*own[:1], *map(Letter, initial + pool.split() + OTHER_LETTERS.split())])
            own.append(letter)
        return letter

    def origin(self, axis: Axis | None) -> int:
        """Named sizes count from 1. Along a numeric size the spec's codes matter, so they are kept."""
        return int(self.textbook and isinstance(axis, str))

    def size(self, axis: Axis) -> Expr:
        return self.sizes.get(axis, size_value(axis))

    def is_coordinate(self, index: Index) -> bool:
        """Whether the index may vanish into a vector or a matrix."""
        is_state = isinstance(index.size, str) and index.size in self.state_axes
        is_state |= Serial.PRINTED_STATE <= index.serial < Serial.WEIGHT_STATE
        return self.textbook and not is_state and index.size not in self.model.split_axes


def statements_in(statements: Iterable[syntax.Statement]) -> Iterator[syntax.Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, syntax.For):
            yield from statements_in(statement.body)
        elif isinstance(statement, syntax.If):
            yield from statements_in(statement.then + statement.otherwise)


def _ranges(node: object) -> Iterator[syntax.Range]:
    if isinstance(node, syntax.Range):
        yield node
    for child in (
        node if isinstance(node, tuple) else vars(node).values() if isinstance(node, syntax.Node) else ()
    ):
        yield from _ranges(child)
