"""Tables that are more than an array: those that grow, and those that are spread over ranks. See table.py."""
