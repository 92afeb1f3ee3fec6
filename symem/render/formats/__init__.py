"""From the trees of a formula and of a document to text, LaTeX, Markdown, HTML and SymPy."""
