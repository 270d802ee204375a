"""The few operators that everything else is lowered to."""
