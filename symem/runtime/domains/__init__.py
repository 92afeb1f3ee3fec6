"""One class for each kind of domain that a parameter may have."""
