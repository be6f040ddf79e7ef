"""Reading pickled scikit-learn estimators and preprocessing steps from inert records."""
