"""The stages of a run, and the workspace that they share."""
