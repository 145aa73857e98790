# TPC-H Q3: the ten unshipped orders with the most revenue, in one market segment.
output: out/
steps:
  - name: revenue
    lookups:
      customers: {path: data/customer.parquet, mapper: "tpch_q3:in_segment"}
    join:
      orders: {path: data/orders.parquet, mapper: "tpch_q3:placed"}
      prices: {path: data/lineitem.parquet, mapper: "tpch_q3:unshipped"}
    reducer: tpch_q3:revenue
  - {name: top, reducer: "tpch_q3:top_ten", reducers: 1}
