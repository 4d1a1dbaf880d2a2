"""Labels in CSV and TSV files, as data sets are shipped with them."""
