"""Supervisors, and the roles that they run: worker, dispatcher and scheduler."""
