"""How many labels each level should get, from what a pilot has measured."""
