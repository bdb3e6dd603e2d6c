"""Loading, planning and running a pipeline."""
