from redmr import task


def cities(offset, row):
    yield int(row["id"]), row["city"]


def with_city(customer, cities, orders):
    for order in orders:
        if cities:
            yield order["id"], {"city": cities[0], "cents": order["cents"]}
        else:
            task.emit("orphans", order["id"], customer)
