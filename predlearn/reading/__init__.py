"""From files to frames and arrays: text, workbooks, Parquet, Stata, ARFF and images."""
