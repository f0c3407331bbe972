"""One module per kind of input, each giving blocks of rows."""
