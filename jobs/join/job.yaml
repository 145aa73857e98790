# Each order with its customer's city. A CSV holds only text, so a mapper makes its ids the numbers that the orders have.
join:
  cities: {path: data/customers.csv, mapper: "join:cities"}
  orders: {path: data/orders.jsonl, key: customer}
reducer: join:with_city
output: {path: out/, format: csv}
outputs:
  orphans: jsonl
