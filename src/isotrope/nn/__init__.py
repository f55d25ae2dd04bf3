"""torch layers: a fitted model as a layer or a convolution, and whitening inside a network."""

from isotrope._base.errors import import_extra

import_extra("torch", extra="torch", purpose="isotrope.nn")

# ruff: noqa: E402  (a missing torch must be reported before anything imports it)
from isotrope.nn._batch_whitening import BatchWhitening
from isotrope.nn._projection import Projection, conv2d

__all__ = ["BatchWhitening", "Projection", "conv2d"]
