"""A saved model, its contract with new data, and the risks that it gives."""
