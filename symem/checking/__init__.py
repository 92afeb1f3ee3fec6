"""The machine check: a derivation's code is run on tiny random data, against the brute-force interpreter."""
