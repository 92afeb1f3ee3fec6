"""Covariate matrices from formulas and from columns of text, coded as R codes them."""
