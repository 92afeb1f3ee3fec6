"""The changes of the parameters that keep the objective: relabelling, reflecting and turning."""
