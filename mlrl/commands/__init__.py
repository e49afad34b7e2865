"""One module for each command. They wire the layers together, and only they see a DictConfig."""
