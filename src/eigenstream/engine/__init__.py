"""The memory plan, the one fold over the rows, lazy results and progress."""
