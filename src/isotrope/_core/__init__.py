"""The formulas of docs/mathematics.md, as pure functions of small arrays."""
