"""The map of shapes: `PCA(k).fit_transform` beside the fastest peer that is right within 1%."""
