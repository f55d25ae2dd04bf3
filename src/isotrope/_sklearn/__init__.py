"""scikit-learn estimators. They are faces over `isotrope.fit`, and expose its model as `model_`."""

from isotrope._sklearn.pca import PCA
from isotrope._sklearn.whitening import Whitening

__all__ = ["PCA", "Whitening"]
