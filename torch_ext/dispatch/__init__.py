"""How any operation runs: its ops, its plans, its derivatives and its backend. It names none."""
