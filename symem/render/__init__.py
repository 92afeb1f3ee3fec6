"""The derivation in print.

`writing` turns the algebra into a `formula`. `posterior` and `chapters` set formulas and sentences in an
`outline`, and `formats` prints that. `document` is what a user holds.
"""
