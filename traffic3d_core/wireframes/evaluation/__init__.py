"""Scoring wireframes against true roofs."""
