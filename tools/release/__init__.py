"""The steps of a release, and their rehearsal. docs/releasing.md says how they fit together."""
