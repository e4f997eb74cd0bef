"""nibfold-fix: each format translates its weights for the optimizer, and its answers back."""
