"""A derivation as text, LaTeX, Markdown, HTML, JSON and SymPy."""
