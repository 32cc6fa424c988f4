import json
from urllib.request import urlopen

orders = json.load(urlopen("http://orders:8080/orders"))
assert [order["id"] for order in orders if order["shipped"]] == [1, 2, 4, 5, 7, 8], orders
