"""Reading frames and files, inferring their variables, and writing tables and model files."""
