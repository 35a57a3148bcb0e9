"""Recordings as a source: reading, pacing, sending, batch runs and the simulator."""
