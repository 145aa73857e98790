# TPC-H Q3: the ten unshipped orders with the most revenue, in one market segment.
# The segment's orders are few enough to look up. Where they outgrow `memory`, make them the first side of a `join`.
output: out/
steps:
  - name: orders
    input: data/orders.parquet
    lookups:
      customers: {path: data/customer.parquet, mapper: "tpch_q3:in_segment"}
    mapper: tpch_q3:placed
  - {name: revenue, input: data/lineitem.parquet, mapper: "tpch_q3:unshipped", reducer: sum}
  - name: top
    lookups:
      orders: {step: orders}
    mapper: tpch_q3:with_order
    reducer: tpch_q3:top_ten
    reducers: 1
