"""The report page and the figures: what they read from the data, and how they are drawn."""
