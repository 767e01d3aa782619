"""The side-by-side benchmark: pullback and its peers, on the same models, by the same rule."""
