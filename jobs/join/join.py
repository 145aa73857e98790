from redmr import task

CUSTOMER, ORDER = 0, 1


def customers(offset, row):
    yield int(row["id"]), (CUSTOMER, row["city"], 0)


def orders(offset, order):
    yield order["customer"], (ORDER, order["id"], order["cents"])


def with_city(customer, rows):
    city = None
    for kind, name, cents in rows:
        if kind == CUSTOMER:
            city = name
        elif city is None:
            task.emit("orphans", name, customer)
        else:
            yield name, {"city": city, "cents": cents}
