"""scikit-learn estimators. They are faces over `isotrope.fit`, and expose its model as `model_`."""

from isotrope._estimators.pca import PCA
from isotrope._estimators.whitening import Whitening

__all__ = ["PCA", "Whitening"]
