"""The check that every function of a fitted model starts with."""

from isotrope._errors import IsotropeError
from isotrope._model import Model


def check_model(model: object, user: str) -> None:
    """Refuse an estimator, a path or anything else in the place of a `Model`."""
    if not isinstance(model, Model):
        raise IsotropeError(
            f"{user} needs a Model, not a value of type {type(model).__name__}.\n"
            "Give the result of isotrope.fit or isotrope.load, or an estimator's model_."
        )
