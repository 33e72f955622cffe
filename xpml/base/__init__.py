"""What all estimators share: parameters, the handling of input, and scikit-learn's protocol."""
