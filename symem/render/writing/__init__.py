"""From expressions of the algebra to formulas in a textbook's notation."""
