"""Measures of a model. They know a `Predictor`, and no method."""
