"""scikit-learn estimators. They call `isotrope.fit`, and expose its model as `model_`."""

from isotrope._sklearn.estimators import PCA, IncrementalPCA, TruncatedSVD, Whitening

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD", "Whitening"]
