"""Questions about a model or its data: which rows are odd, and how many components suffice."""
