"""The solvers, and the plan that chooses among them."""
