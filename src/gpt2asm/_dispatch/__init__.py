"""Chooses the backend that runs a model, from the settings and from what this CPU is shown to do right."""
