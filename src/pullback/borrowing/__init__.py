"""Borrow historical controls with commensurate priors, from analysis to trial design."""

from pullback.borrowing.arms import BinomialArm, NormalArm, PoissonArm, SurvivalArm
from pullback.borrowing.comparison import Borrowed, Comparison, compare, patients_borrowed
from pullback.borrowing.conflicts import Conflict, conflict
from pullback.borrowing.decisions import Success
from pullback.borrowing.design import OperatingCharacteristics, operating_characteristics
from pullback.borrowing.frames import arms_from_frame
from pullback.borrowing.integration import Quadrature, quadrature
from pullback.borrowing.models import no_borrowing, pooled
from pullback.borrowing.priors import SpikeAndSlab, precision_from_sd
from pullback.borrowing.sweeps import Conditionals, conditionals, gibbs
from pullback.borrowing.table import Table
from pullback.borrowing.tipping import TippingPoint, tipping_point
from pullback.borrowing.trial import commensurate

__all__ = [
    "BinomialArm",
    "Borrowed",
    "Comparison",
    "Conditionals",
    "Conflict",
    "NormalArm",
    "OperatingCharacteristics",
    "PoissonArm",
    "Quadrature",
    "SpikeAndSlab",
    "Success",
    "SurvivalArm",
    "Table",
    "TippingPoint",
    "arms_from_frame",
    "commensurate",
    "compare",
    "conditionals",
    "conflict",
    "gibbs",
    "no_borrowing",
    "operating_characteristics",
    "patients_borrowed",
    "pooled",
    "precision_from_sd",
    "quadrature",
    "tipping_point",
]
