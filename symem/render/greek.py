"""The Greek alphabet, by the names that specs and LaTeX use."""

_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu "
    "nu xi pi rho sigma tau upsilon phi chi psi omega"
)
_SMALL = dict(zip(_NAMES.split(), "αβγδεζηθικλμνξπρστυφχψω", strict=True))
# The other capitals look like Latin ones.
_CAPITAL = {name.title(): letter.upper() for name, letter in _SMALL.items() if letter in "γδθλξπσυφψω"}
GREEK = _SMALL | _CAPITAL | {"vartheta": "ϑ", "ell": "ℓ"}
GREEK_NAMES = {letter: name for name, letter in GREEK.items()}
