"""The formulas of docs/mathematics.md, and the passes over rows that feed them."""
