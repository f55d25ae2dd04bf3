"""From cells to typed columns: which rows are data, and which columns are features."""
