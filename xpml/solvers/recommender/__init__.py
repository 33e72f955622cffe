"""Factorising ratings, and ranking by the factors."""
