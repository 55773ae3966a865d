"""The page of `jsim report`: a result's view, with its answer above it and how to repeat it below."""
