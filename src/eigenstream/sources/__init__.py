"""One module or folder for each kind of input, each giving blocks of rows."""
