"""Sparse symmetric matrices: finding a Hessian's pattern, and factorising a matrix that has it."""
