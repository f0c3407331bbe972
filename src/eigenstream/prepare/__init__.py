"""What is done to a block of rows before it is summed or projected."""
