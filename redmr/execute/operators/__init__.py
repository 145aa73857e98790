"""Mappers, combiners and reducers of every kind, behind one protocol for each role."""
