"""What the running process shares: its clock, locks, settings and checks of options."""
