"""What becomes `Rows`, and where results go."""
