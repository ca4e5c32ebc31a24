"""Long tests on the real Pythia and SmolLM2, for `nox -s test-families`."""
