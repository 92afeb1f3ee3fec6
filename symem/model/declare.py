"""The names that a spec declares: sizes, variables and distributions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from symem.errors import Span, SpecError
from symem.language import syntax
from symem.language.habits import KEYWORDS, synonym
from symem.language.library import builtin_distributions
from symem.language.mistakes import suggest
from symem.model.declare_domains import DomainReader, named_sizes
from symem.runtime.layout import Variable

Forms = tuple[syntax.Distribution, ...]
ONE_TRIAL = "; the counts give the number of trials, and one trial is Categorical(p)"


@dataclass(frozen=True)
class Declarations:
    spec: syntax.Spec
    variables: dict[str, Variable]
    sizes: dict[str, int | None]  # every named size, with its default
    spans: dict[str, Span]  # where each variable and size is declared
    distributions: dict[str, Forms]
    restricted: tuple[str, ...] = ()  # latents that stand for fixed effects, which all sequences share


def declare(spec: syntax.Spec) -> Declarations:
    reader = DomainReader(spec)
    sizes = {size.name.name: reader.whole(size.default) if size.default else None for size in spec.sizes}
    names = [size.name for size in spec.sizes]
    for name in named_sizes(item for item in spec.declarations if item.role == "data"):
        if name.name not in sizes and name.name not in reader.lets:
            sizes[name.name] = None
            names.append(name)
    names += [line.name for line in spec.declarations] + [line.name for line in spec.reports]
    _refuse_duplicates([*names, *(let.name for let in spec.statements if isinstance(let, syntax.Let))])

    variables = {item.name.name: reader.variable(item) for item in spec.declarations}
    for name in named_sizes(spec.declarations):
        if name.name not in sizes and name.name not in reader.lets:
            nearest = suggest(name.name, sizes)
            remedy = f"add the line size {name.name} = 2" + f", or {nearest}" * nearest.endswith("?")
            remedy = _axis_remedy(spec, name.name) or remedy
            raise SpecError(f"the size {name.name} is not declared, and no data fixes it", remedy, name.span)
    for item in spec.declarations:
        if item.role == "param" and variables[item.name.name].domain.discrete:
            raise SpecError(
                f"the parameter {item.name.name} is discrete, and EM estimates only continuous parameters",
                "declare it as a latent with a distribution, or give it a continuous domain",
                item.domain.span,
            )
    spans = {name.name: name.span for name in names}
    return Declarations(spec, variables, sizes, spans, _distributions(spec))


def _axis_remedy(spec: syntax.Spec, size: str) -> str | None:
    """Where data is declared as one number, and then indexed by a loop over this size."""
    text = spec.source.text
    for index in re.findall(rf"\bfor +(\w+) +in +range\((?:\w+, *)?{size}\)", text):
        for item in spec.declarations:
            name = item.name.name
            if item.role == "data" and not item.shape and re.search(rf"\b{name}\[{index}\]", text):
                return f"give the data its axis: data {name}[{size}]: {item.domain.span.text}"
    return None


def signature(form: syntax.Distribution, spec: syntax.Spec) -> dict[str, Variable]:
    """A distribution's value, then its arguments. Their sizes are the signature's own."""
    reader = DomainReader(spec, are_sizes_local=True)
    return {item.name.name: reader.variable(item) for item in (form.value, *form.arguments)}


def _refuse_duplicates(names: Iterable[syntax.Name]) -> None:
    seen: dict[str, syntax.Name] = {}
    for name in sorted(names, key=lambda name: name.span.start):
        if name.name == "PI":
            raise SpecError("PI is the circle constant", "choose another name, such as pi", name.span)
        # Python reads look-alikes, such as the micro sign and mu, as one name.
        first = seen.setdefault(unicodedata.normalize("NFKC", name.name), name)
        if first is not name:
            cause = f"the name {name.name} is already declared on line {first.span.line}"
            raise SpecError(cause, "rename one of the two", name.span)


def _distributions(spec: syntax.Spec) -> dict[str, Forms]:
    for form in spec.distributions:
        formals = (form.value, *form.arguments)
        sizes = {name.name: name for name in named_sizes(formals)}
        _refuse_duplicates(
            [*sizes.values(), *(item.name for item in formals), *(let.name for let in form.lets)]
        )
        signature(form, spec)
    return _by_name(builtin_distributions()) | _by_name(spec.distributions)


def _by_name(forms: Forms) -> dict[str, Forms]:
    grouped: dict[str, Forms] = {}
    for form in forms:
        earlier = grouped.get(form.name.name, ())
        if any(set(_names(other, "keyword")) == set(_names(form, "keyword")) for other in earlier):
            raise SpecError(
                f"the distribution {form.name.name} is defined twice",
                "rename one, or give the two forms different arguments after a *",
                form.name.span,
            )
        grouped[form.name.name] = (*earlier, form)
    return grouped


def _names(form: syntax.Distribution, role: str | None = None) -> list[str]:
    return [item.name.name for item in form.arguments if role in (None, item.role)]


def resolve_call(
    call: syntax.Call, distributions: Mapping[str, Forms]
) -> tuple[syntax.Distribution, dict[str, syntax.Expression]]:
    """The form that a call means, and the expression for each of its arguments, in the form's order."""
    name = call.function.name
    if name not in distributions:
        raise SpecError(f"there is no distribution {name}", suggest(name, distributions), call.function.span)
    forms = distributions[name]
    positional, named = _split_arguments(call, forms)
    for form in forms:
        names = _names(form)
        if len(positional) <= len(_names(form, "argument")) and set(names[len(positional) :]) == set(named):
            bound = dict(zip(names, positional, strict=False)) | named
            return form, {argument: bound[argument] for argument in names}
    raise _mismatch(call, forms, positional, named)


def _split_arguments(
    call: syntax.Call, forms: Forms
) -> tuple[list[syntax.Expression], dict[str, syntax.Expression]]:
    positional: list[syntax.Expression] = []
    named: dict[str, syntax.Expression] = {}
    for argument in call.arguments:
        keyword = argument.keyword
        if keyword is None and named:
            raise SpecError("an argument with no name follows a named one", _usage(forms), argument.span)
        if keyword is None:
            positional.append(argument.value)
        elif not any(keyword in _names(form) for form in forms):
            raise SpecError(
                f"{call.function.name} has no argument {keyword}",
                _keyword_remedy(argument, forms),
                argument.span,
            )
        elif keyword in named or keyword in _names(forms[0], "argument")[: len(positional)]:
            raise SpecError(f"the argument {keyword} is given twice", _usage(forms), argument.span)
        else:
            named[keyword] = argument.value
    return positional, named


def _keyword_remedy(argument: syntax.Argument, forms: Forms) -> str:
    known, value = [name for form in forms for name in _names(form)], argument.value.span.text
    if argument.keyword in ("tau", "precision") and "var" in known:
        return f"write var=1 / ({value})"
    own = synonym(argument.keyword or "", known, KEYWORDS)
    return f"write {own}={value}; in full, " * bool(own) + _usage(forms)


def _mismatch(
    call: syntax.Call, forms: Forms, positional: list[syntax.Expression], named: Mapping[str, object]
) -> SpecError:
    name = call.function.name
    place = max(len(_names(form, "argument")) for form in forms)
    if len(positional) > place:
        unnamed = positional[place:]
        offers = [
            ", ".join(f"{keyword}={value.span.text}" for keyword, value in zip(open_, unnamed, strict=True))
            for form in forms
            if len(open_ := [word for word in _names(form, "keyword") if word not in named]) == len(unnamed)
        ]
        if not offers or any(len(_names(form)) < len(call.arguments) for form in forms):
            remedy = _usage(forms) + ONE_TRIAL * _draws_counts(forms[0])
            return SpecError(f"{name} is given too many arguments", remedy, unnamed[-1].span)
        ordinal = dict(enumerate(("first", "second", "third"))).get(place, "last")
        cause = f"{name} needs to know what its {ordinal} argument is"
        return SpecError(cause, "write " + ", or ".join(offers), unnamed[0].span)
    missing = [
        " and ".join(word for word in _names(form)[len(positional) :] if word not in named)
        for form in forms
        if set(named) <= set(_names(form))
    ]
    if not missing:
        return SpecError(f"no form of {name} takes {' and '.join(named)} together", _usage(forms), call.span)
    return SpecError(f"{name} needs {', or '.join(dict.fromkeys(missing))}", _usage(forms), call.span)


def _draws_counts(form: syntax.Distribution) -> bool:
    return bool(form.value.shape) and form.value.domain.name == "count"


def _usage(forms: Forms) -> str:
    def written(form: syntax.Distribution) -> str:
        words = _names(form, "argument") + [f"{word}=..." for word in _names(form, "keyword")]
        return f"{form.name.name}({', '.join(words)})"

    return "write " + " or ".join(map(written, forms))
