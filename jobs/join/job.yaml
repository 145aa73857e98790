# Each order with its customer's city: a reduce-side join. Sorting the values brings the customer first.
input:
  - {path: data/customers.csv, mapper: "join:customers"}
  - {path: data/orders.jsonl, mapper: "join:orders"}
output: {path: out/, format: csv}
reducer: join:with_city
sort_values: true
outputs:
  orphans: jsonl
