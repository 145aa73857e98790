# One day of gzipped web server logs becomes one partition of a Parquet table, and other days are left alone.
# Each night: redmr run --param day=2030-03-02. To do a day again, add --overwrite.
params: {day: "2030-03-01"}
input: data/date={day}/
output: {path: out/, format: parquet, records: true, partition_by: [date], replace: partitions}
mapper: nightly_logs:parse
