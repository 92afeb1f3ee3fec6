"""Pictures of a fit. They ask a generated module about made-up rows, so they know no model."""
