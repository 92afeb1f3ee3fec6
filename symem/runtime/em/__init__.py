"""The EM loop, its acceleration and its stopping rules."""
