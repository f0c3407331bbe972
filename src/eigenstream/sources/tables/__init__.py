"""Tables: Parquet files and frames, and what they share with CSV files."""
