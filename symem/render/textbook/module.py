"""The textbook module: `e_step`, `m_step` and plain EM."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from symem.algebra.nodes import Tensor, calls, tensors
from symem.model.sparse_tables import sparse_tables
from symem.render.chapters.domains import vectors
from symem.render.chapters.sections import Sections
from symem.render.formula import INFINITY, Formula, parts, plus
from symem.render.names import Names
from symem.render.outline import formulas_in
from symem.render.textbook.asides import missing_cells, scaled_recursions
from symem.render.textbook.definitions import INDENT, Definition, statements
from symem.render.textbook.e_step import Posteriors
from symem.render.textbook.expressions import Expressions, literal
from symem.render.textbook.m_step import Updates
from symem.render.textbook.source import assembled, free_names, helper_sources
from symem.render.textbook.trees import bare, from_zero, symbols_in
from symem.render.writing.plain import in_one_sequence, plain
from symem.render.writing.writer import Writer
from symem.runtime.axes import size_and_offset, size_name

BUILT_IN = "abs all float hasattr int len list max min range sum zip"
OWN = "np optimize special logsumexp e_step m_step fit data init max_iter tol history same _"
DOCSTRING = '"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""'
DENSE = '{0} = {{k: v.toarray() if hasattr(v, "toarray") else v for k, v in {0}.items()}}  # sparse to dense'
QUIET = '@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value'


class Function(NamedTuple):
    lines: list[str]
    call: str
    arguments: list[str]


class Textbook:
    def __init__(self, sections: Sections) -> None:
        self.sections, self.model, self.notation = sections, sections.model, sections.notation
        self.layout, self.posteriors = self.model.layout, Posteriors(sections)
        declared = [*self.layout.of_role("data"), *self.layout.of_role("param"), *self.layout.size_names]
        self.names = Names([*keyword.kwlist, *BUILT_IN.split(), *OWN.split(), *helper_sources()], declared)
        self.code = Expressions(self.notation, self.names, self._limits())
        self.updates = Updates(sections, self.posteriors, self.code)
        self.objective = self.names.of("#objective", "L")
        definitions = self.posteriors.definitions
        self.e_lines = [*statements(definitions, self.code), f"{self.objective} = {self._objective()}"]
        self.quantities = list(dict.fromkeys(self.code.name(each.left) for each in definitions))
        arrays = [in_one_sequence(self.model.tensors[name]) for name in self.layout.of_role("data")]
        arrays += self.model.of_role("param")
        arrays += [each.tensor for each in definitions if not each.arguments and each.tensor.role != "points"]
        self.shapes = {self.updates.name(tensor): tensor.shape for tensor in arrays}

    @property
    def carried(self) -> list[str]:
        """The quantities that one E-step hands to the next."""
        return []

    @property
    def nests_integrals(self) -> bool:
        """Whether each point of one integral takes another, which is slow even on a few rows."""
        return any(each.arguments and each.tensor.role == "points" for each in self.posteriors.definitions)

    def _limits(self) -> set[Tensor]:
        """Those that may be infinite."""
        own = (each.tensor for each in self.posteriors.definitions if INFINITY in symbols_in(each.right))
        data = (self.model.tensors[name] for name in self.layout.open_ended)
        return {*data, *(tensor for tensor in own if tensor.role == "scalar")} - self.notation.densities

    def _objective(self) -> str:
        """The log-likelihood, plus any log prior."""
        terms = self.sections.derivation.expectation.terms
        prior = plain([term for term in terms if "row" not in calls(term.body)], self.notation)
        formula = plus(self.log_likelihood, Writer(self.notation).terms(prior))
        return self.code(self.posteriors.value(formula))

    @property
    def log_likelihood(self) -> Formula:
        return self.sections.e_step.log_likelihood

    def m_lines(self) -> list[str]:
        steps = range(len(self.sections.derivation.steps))
        lines = [line for number in steps for line in self.updates.step(number)]
        return self.updates.counts() + lines

    def source(self) -> str:
        lines = self.m_lines()
        params = ", ".join(map(self.updates.name, self.model.of_role("param")))
        results = {
            member: self.updates.name(tensor) + f"[..., {at}]" * (tensor.name in self.layout.packed)
            for tensor in self.model.of_role("param")
            for at, member in enumerate(self.model.members(tensor))
        }
        gain = f"{self.objective} - history[-2] < tol"
        if rows := self.layout.rows:
            by_rows = [f"len({name})" for name, shape in self.shapes.items() if shape[:1] == (rows,)]
            gain += f" * {by_rows[0] if by_rows else self.code.size(rows)}"

        def iterate(e_step: str, m_step: str) -> list[str]:
            body = [
                e_step,
                f"history.append({self.objective})",
                f"if len(history) > max_iter or (tol > 0 and len(history) > 1 and {gain}):",
                f"{INDENT}return {_dictionary(results)}, np.array(history)",
                f"{params} = {m_step}" if params else m_step,
            ]
            return [*self._refusing_gaps(), "history = []", "while True:", *(INDENT + line for line in body)]

        return self._module(self.e_lines, [*lines, f"return {params}"], iterate, self._unstated_size)

    def trial_source(self) -> str:
        """For the machine check. `fit` makes one iteration, and gives L, the new parameters and ∂Q/∂θ.

        `data` has the sizes too, and `init["#solved"]` the results of the numeric steps.
        """
        steps = self.sections.derivation.steps
        elements = [element for step in steps for element in step.block.elements]
        lines, slopes = self.updates.derivatives(elements)
        lines += [*missing_cells(self.sections, self.code), *self.updates.counts()]
        for number, step in enumerate(steps):
            solved = [f"{self.updates.name(t)} = init['#solved'][{t.name!r}]" for t in step.block.params]
            lines += solved if self.updates.is_numeric(number) else self.updates.step(number)
        names = [element.tensor.name for element in elements]
        new = [self.updates.name(element.tensor) for element in elements]
        results = ", ".join(_dictionary(dict(zip(names, values, strict=True))) for values in (new, slopes))
        return self._module(
            [*self.e_lines, *scaled_recursions(self.sections, self.posteriors, self.code, self.quantities)],
            [*lines, f"return {results}"],
            lambda e_step, m_step: [e_step, f"return {self.objective}, *{m_step}"],
            lambda size: f"data[{size!r}]",
        )

    def _module(
        self,
        e_lines: Sequence[str],
        m_lines: Sequence[str],
        iterate: Callable[[str, str], list[str]],
        unstated: Callable[[str], str],
    ) -> str:
        """`iterate` gives the end of `fit` from the two calls, and `unstated` a size that no array shows."""
        constants, start = self._start()
        given = [name for name in (*self.shapes, *constants, "init") if name not in self.quantities]
        m_step = self._function("m_step", m_lines, [*given, *self.quantities])
        kept = (name for name in self.quantities if name in (*m_step.arguments, *self.carried))
        results = ", ".join([*kept, self.objective])
        e_step = self._function("e_step", [*e_lines, f"return {results}"], [*given, *self.carried])
        body = [*start, *iterate(f"{results} = {e_step.call}", m_step.call)]
        sizes = {size: self._size_of(size, given) or unstated(size) for size in self._sizes(body)}
        lines = [*self._reads(), *self._naming(sizes), *body]
        fit = ["def fit(data, init, max_iter=100, tol=1e-8):", *(INDENT + line for line in lines)]
        used = free_names([*e_step.lines, *m_step.lines, *fit])
        known = (
            tensor for factor in self.notation.factors for part in factor.parts for tensor in tensors(part)
        )
        tables = {
            self.updates.name(t): t.values for t in known if t.name in self.notation.tables and t.values
        }
        literals = [f"{name} = np.array({literal(tables[name])})" for name in sorted(tables) if name in used]
        return assembled([DOCSTRING, *literals], [e_step.lines, m_step.lines, fit])

    def _function(self, name: str, lines: Sequence[str], known: Sequence[str]) -> Function:
        """It reads a size off an argument where it can."""
        free = free_names(lines)
        arguments = [each for each in dict.fromkeys(known) if each in free]
        sizes = {size: self._size_of(size, arguments) for size in self._sizes(lines)}
        arguments += [self.names.of(size) for size, found in sizes.items() if not found]
        body = [*self._naming({size: found for size, found in sizes.items() if found}), *lines]
        call = f"{name}({', '.join(arguments)})"
        may_be_undefined = any(
            word in line for line in lines for word in ("np.log(", "np.inf", "np.nan_to_num(")
        )
        head = [*[QUIET] * may_be_undefined, f"def {call}:"]
        return Function([*head, *(INDENT + line for line in body)], call, arguments)

    def _sizes(self, lines: Sequence[str]) -> list[str]:
        free = free_names(lines)
        return [size for size in self.layout.size_names if self.names.of(size) in free]

    def _naming(self, sizes: dict[str, str]) -> list[str]:
        return [f"{', '.join(map(self.names.of, sizes))} = {', '.join(sizes.values())}"] * bool(sizes)

    def _size_of(self, size: str, arrays: Sequence[str]) -> str | None:
        axes = ((name, *each) for name in arrays for each in enumerate(self.shapes.get(name, ())))
        for name, place, axis in axes:
            if size_name(axis) == size:
                offset = size_and_offset(str(axis))[1]
                return (
                    f"{name}.shape[{place}]" if place else f"len({name})"
                ) + f" {'+-'[offset > 0]} {abs(offset)}" * bool(offset)
        return None

    def _unstated_size(self, size: str) -> str:
        """The number of some categories. Any other is the entry of that name in `data`, or its default."""
        data = self.layout.of_role("data").values()
        counts = [f"{self.names.of(each.name)}.max() + 1" for each in data if each.domain.size == size]
        if size in self.layout.defaults:
            counts.append(f"data.get({_quoted(size)}, {self.layout.defaults[size]})")
        return (
            f"max({', '.join(counts)})" if counts[1:] else counts[0] if counts else f"data[{_quoted(size)}]"
        )

    def _reads(self) -> Iterator[str]:
        declared = self.layout.of_role("data")
        yield from [DENSE.format("data")] * any(len(variable.shape) == 2 for variable in declared.values())
        yield from [DENSE.format("init")] * bool(sparse_tables(self.model))
        alike: dict[str, list[str]] = {}  # the names that each expression reads
        for name, variable in declared.items():
            read = "np.asarray_chkfinite(data[{}], float)" + ".astype(int)" * variable.domain.discrete
            read = "np.asarray(data[{}], float)" if name in self.layout.open_ended else read
            alike.setdefault(read, []).append(name)
        for tensor in self.model.of_role("param"):
            members = ", ".join(f"init[{_quoted(name)}]" for name in self.model.members(tensor))
            value = f"np.stack([{members}], axis=-1)" if tensor.name in self.layout.packed else "init[{}]"
            alike.setdefault(f"np.array({value}, float)", []).append(tensor.name)
        for read, names in alike.items():
            keys, targets = ", ".join(map(_quoted, names)), ", ".join(map(self.names.of, names))
            value = f"({read.format('key')} for key in ({keys}))" if names[1:] else read.format(keys)
            yield f"{targets} = {value}"

    def _refusing_gaps(self) -> list[str]:
        """As an index, the code -1 of a missing cell would pass for the last category."""
        data = self.layout.of_role("data")
        tests = [f"{self.names.of(name)}.min() >= 0" for name in data if data[name].domain.kind == "category"]
        return [f'assert {" and ".join(tests)}, "codes count from 0, and none may be missing"'] * bool(tests)

    def _start(self) -> tuple[list[str], list[str]]:
        """The arrays that do not change with the iterations, and the statements that make them."""
        sides = (parts(formula, "=") for formula in formulas_in(vectors(self.notation)))
        features = [Definition(bare(left), from_zero(right)) for left, right in sides]
        features = [each for each in features if each.tensor.role != "param"]
        names = [self.code.name(each.left) for each in features]
        names += [
            self.updates.name(t, "_fixed") for t in self.model.of_role("param") if t in self.updates.held
        ]
        return names, [*statements(features, self.code), *self.updates.fixing()]


def _quoted(name: str) -> str:
    return f'"{name}"' if name.isidentifier() else repr(name)


def _dictionary(values: dict[str, str]) -> str:
    return f"{{{', '.join(f'{_quoted(name)}: {value}' for name, value in values.items())}}}"
