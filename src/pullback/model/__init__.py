"""Parameters and a density on their natural scale, as one flat unconstrained function."""

from pullback.model.model import Model, refresh

__all__ = ["Model", "refresh"]
