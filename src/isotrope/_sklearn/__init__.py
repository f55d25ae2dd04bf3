"""scikit-learn estimators. They call `isotrope.fit`, and expose its model as `model_`."""

from isotrope._sklearn.pca import PCA, IncrementalPCA
from isotrope._sklearn.truncated_svd import TruncatedSVD
from isotrope._sklearn.whitening import Whitening

__all__ = ["PCA", "IncrementalPCA", "TruncatedSVD", "Whitening"]
