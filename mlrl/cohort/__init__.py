"""Records to samples, splits and a vocabulary. Nothing here imports torch."""
