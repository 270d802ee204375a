"""What editors and type checkers read for the operators, whose functions are made at run time."""
