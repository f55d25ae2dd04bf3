"""What a model says about data: outliers and drift."""
