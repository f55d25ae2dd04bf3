"""What a model says about data: outliers, drift, sampling adequacy and associations."""
