"""From Parquet files to checked rows. Nothing here knows of batches."""
